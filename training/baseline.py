"""TF-IDF with logistic regression: what a transformer has to beat to be worth its cost."""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

from feedlabel.training.dataset import Dataset


def baseline_predictions(training: Dataset, held: Dataset) -> list[str]:
    truth = [example.label for example in training.examples]
    if len(set(truth)) == 1:
        return truth[:1] * len(held)
    features = make_union(
        TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True, max_features=200_000),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, max_features=200_000),
    )
    model = make_pipeline(features, LogisticRegression(C=10, class_weight="balanced", max_iter=1000))
    model.fit([f"{each.title} {each.body}" for each in training.documents], truth)
    return [str(label) for label in model.predict([f"{each.title} {each.body}" for each in held.documents])]

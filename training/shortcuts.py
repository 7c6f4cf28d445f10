"""Traits of a data set that nearly give the label away, which a model learns in place of the task."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GroupKFold

from feedlabel.training.calibrating import Integers
from feedlabel.training.dataset import Dataset
from feedlabel.training.linear import MOST_NGRAM_LABELS, fit_ngrams
from feedlabel.training.splits import groups_of

LEAST_EXAMPLES, _MOST_EXAMPLES, _MOST_FITTED = 50, 20_000, 2000
_TELLING = 0.3  # the share of the mistakes of always giving the commonest label that a trait must save
_MANY_DUPLICATES = 0.05
_TOKENS_SHOWN = 3
_FOLDS = 3
_LONG_WORD = re.compile(r"\b[^\W\d]{4,}")


def find_shortcuts(data: Dataset) -> list[str]:
    """A sentence on each. It sees the text as the recipe normalises it, and a sample of a large set."""
    if len(data) < LEAST_EXAMPLES:
        return []
    data = _sample(data, _MOST_EXAMPLES)
    targets, groups = np.array(data.targets), groups_of(data, named=())
    commonest = np.bincount(targets).max() / len(targets)
    found = [
        f"{trait} alone gives the label of {accuracy:.0%} of examples, against {commonest:.0%} by guessing."
        for trait, accuracy in (*_traits(data, targets), *_tokens(data, targets))
        if accuracy - commonest >= _TELLING * (1 - commonest) > 0
    ]
    if (repeated := (np.bincount(groups)[groups] > 1).mean()) >= _MANY_DUPLICATES:
        found.append(f"{repeated:.0%} of examples have a near-duplicate, which flatters a random split.")
    return found + list(_unseen_sources(_sample(data, _MOST_FITTED)))


def _sample(data: Dataset, most: int) -> Dataset:
    return data.part(np.random.default_rng(0).permutation(len(data))[:most].tolist())


def _traits(data: Dataset, targets: Integers) -> Iterator[tuple[str, float]]:
    lengths = np.array([len(each.title) + len(each.body) for each in data.documents])
    traits: dict[str, Sequence[object]] = {
        "The source": [example.item.source for example in data.examples],
        "The length": np.searchsorted(np.quantile(lengths, np.linspace(0.1, 0.9, 9)), lengths).tolist(),
        "Having a title": [bool(each.title) for each in data.documents],
        "Title Case": [_is_title_case(each.title or each.body[:300]) for each in data.documents],
    }
    for name, values in traits.items():
        # Each example is given the commonest label among the others that share its value.
        numbers = np.unique([str(value) for value in values], return_inverse=True)[1]
        counts = np.zeros((numbers.max() + 1, len(data.labels)))
        np.add.at(counts, (numbers, targets), 1)
        others = counts[numbers] + counts.sum(0) / len(targets) / 2
        others[np.arange(len(targets)), targets] -= 1
        yield name, float((others.argmax(1) == targets).mean())


def _is_title_case(text: str) -> bool:
    words = _LONG_WORD.findall(text)
    return sum(word[0].isupper() for word in words) > 0.8 * len(words)


def _tokens(data: Dataset, targets: Integers) -> Iterator[tuple[str, float]]:
    vectorizer = CountVectorizer(token_pattern=r"[@#]?\w+|\S", binary=True, max_features=20_000)
    present = vectorizer.fit_transform(f"{each.title} {each.body[:3000]}" for each in data.documents)
    by_label = csr_array((np.ones(len(targets)), (targets, np.arange(len(targets)))))
    having = (by_label @ present).toarray()  # (labels, tokens)
    accuracies = (having.max(0) + (np.bincount(targets)[:, None] - having).max(0)) / len(targets)
    tokens = vectorizer.get_feature_names_out()
    for index in np.argsort(-accuracies, kind="stable")[:_TOKENS_SHOWN]:
        yield f"The token '{tokens[index][:40]}'", float(accuracies[index])


def _unseen_sources(data: Dataset) -> Iterator[str]:
    sources = [example.item.source for example in data.examples]
    if len(set(sources) - {None}) < 2 * _FOLDS or len(data.labels) > MOST_NGRAM_LABELS:
        return
    by_story, by_source = groups_of(data, named=()), groups_of(data, named=sources)
    if len(set(by_source)) >= _FOLDS:
        yield (
            f"An n-gram model scores {_accuracy(data, by_story):.0%} on sources that it has seen, and "
            f"{_accuracy(data, by_source):.0%} on others. --group-column source scores a recipe on others."
        )


def _accuracy(data: Dataset, groups: Integers) -> float:
    targets, right = np.array(data.targets), 0
    for kept, held in GroupKFold(_FOLDS, shuffle=True, random_state=0).split(targets, groups=groups):
        model = fit_ngrams(data.part(kept).documents, np.eye(len(data.labels))[targets[kept]])
        right += (model.logits(data.part(held).documents).argmax(1) == targets[held]).sum()
    return right / len(targets)

"""Which language a text is in, judged so as never to turn a short post away on weak evidence."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from feedlabel.model.text import Document

# Another language must be this many times likelier than any known one.
_ODDS = 1000
_SAMPLE_CHARACTERS = 1000
_SURVEY_DOCUMENTS, _SURVEY_SHARE = 5000, 0.02
_NOT_WORDS = re.compile(r"https?://\S+|[@#]\w+|:[\w &-]{2,60}:")  # the last is an emoji's name
_KIN = {"pcm": "en", "sco": "en"}  # English with unusual names in it is often taken for these
_NO_LANGUAGE = "zxx"
# Common in English and rare elsewhere. Counting them takes a twentieth of the identifier's time.
_ENGLISH = """
    the and of to with that this these from are you your not were been be by it its our they their there
    would can about which who what when more new people have has after says said his she but if
"""
_ENGLISH_WORDS, _ENGLISH_SHARE = frozenset(_ENGLISH.split()), 0.1


def foreign_language(document: Document, known: Collection[str]) -> str | None:
    """Its ISO 639 code, if the document is clearly in none of the known languages."""
    if "en" in known and _is_plainly_english(document):
        return None
    likelihoods: dict[str, float] = {}
    for language, probability in _ranked(document):
        likelihoods.setdefault(_KIN.get(language, language), probability)
    best = next(iter(likelihoods))
    familiar = max(likelihoods.get(language, 0) for language in known)
    return best if best != _NO_LANGUAGE and likelihoods[best] > _ODDS * familiar else None


def languages_of(documents: Sequence[Document]) -> list[str]:
    """The languages of a fair share of the documents. Those that could be in the commonest count as that."""
    sample = documents[:: len(documents) // _SURVEY_DOCUMENTS + 1]
    totals = Counter[str]()
    for language, probability in (_ranked(document)[0] for document in sample):
        totals[_KIN.get(language, language)] += round(100 * probability)
    del totals[_NO_LANGUAGE]
    if not totals:
        return []
    [(commonest, _)] = totals.most_common(1)
    others = Counter(filter(None, (foreign_language(document, [commonest]) for document in sample)))
    return [
        commonest,
        *sorted(other for other, count in others.items() if count >= _SURVEY_SHARE * len(sample)),
    ]


def _opening(document: Document) -> str:
    return f"{document.title} {document.body[:_SAMPLE_CHARACTERS]}"[:_SAMPLE_CHARACTERS]


def _is_plainly_english(document: Document) -> bool:
    words = _opening(document).lower().split()
    english = [word for word in words if word in _ENGLISH_WORDS]
    return len(set(english)) > 1 and len(english) >= _ENGLISH_SHARE * len(words)


def _ranked(document: Document) -> list[tuple[str, float]]:
    words = _NOT_WORDS.sub(" ", _opening(document))
    # The identifier takes a text in capitals for another language.
    words = words.lower() if words.isupper() else words
    return list(_identifier().rank(words)) if any(map(str.isalpha, words)) else [(_NO_LANGUAGE, 1.0)]


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

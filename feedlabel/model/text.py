"""Normalisation: every spelling of one text becomes the same string before it is hashed or tokenised."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from functools import cache

import emoji
import ftfy
import regex

from feedlabel.model.recipe import Recipe
from feedlabel.schemas import Item

# Left to itself, ftfy stops unescaping HTML in a text that has a "<".
_REPAIRS = ftfy.TextFixerConfig(unescape_html=True, explain=False)
# Most text has nothing odder than curled quotes, dashes, "&amp;" and emoji, and is spared the slow repairs.
_ODD_CHARACTER = re.compile(
    r"[^\t\n\r -~\xa0\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]"
)
_ENTITY = re.compile(r"&(?!amp; )[#\w\ufe0f]+;")
_PLAIN_FORMS = {
    "\ufe0f": "",
    "\u2018": "'",
    "\u2019": "'",
    "\u201c": '"',
    "\u201d": '"',
    "\u2026": "...",
    "&amp; ": "& ",
}
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}+")
_EMOJI = regex.compile(r"\p{Extended_Pictographic}|\p{Emoji_Modifier}|\p{Regional_Indicator}{1,2}")
_LINK = regex.compile(r"(?:https?://|\bwww\.|pic\.twitter\.com/)\S+", regex.IGNORECASE)
_HANDLE = regex.compile(r"(?<!\w)@\w+")


@dataclass(frozen=True, slots=True)
class Document:
    """An item's normalised words: all that a score depends on."""

    title: str
    body: str

    @property
    def hash(self) -> str:
        # Cryptographic, so that nobody can write a post that takes another's cached scores.
        return hashlib.blake2b(f"{self.title}\n{self.body}".encode(), digest_size=16).hexdigest()

    @property
    def is_empty(self) -> bool:
        text = f"{self.title} {self.body}".lstrip()
        return not text or bool(_LINK.match(text) and not _LINK.sub("", text).strip())


def document_of(item: Item, recipe: Recipe) -> Document:
    title = normalise(item.title or "", recipe) if recipe.fields != "body" else ""
    return Document(title, normalise(item.text, recipe) if recipe.fields != "title" else "")


def characters(text: str) -> int:
    """The measure of coverage. Spaces are not counted, because layouts add and remove them."""
    return len(text) - text.count(" ")


def normalise(text: str, recipe: Recipe) -> str:
    if _ODD_CHARACTER.search(text) or _ENTITY.search(text):
        text = ftfy.fix_text(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)), _REPAIRS)
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    else:
        for fancy, plain in _PLAIN_FORMS.items():
            text = text.replace(fancy, plain)
    if not text.isascii():
        text = _EMOJI.sub(lambda match: _emoji_name(match[0]), text)
    if recipe.links != "keep":
        text = _LINK.sub(" " if recipe.links == "drop" else " http://link ", text)
    if recipe.handles == "mask" and "@" in text:
        text = _HANDLE.sub("@user", text)
    return " ".join(text.split())


@cache
def _emoji_name(symbol: str) -> str:
    """WordPiece vocabularies have no emoji, and lose any word that touches one."""
    return emoji.demojize(symbol, delimiters=(" :", ": ")).replace("_", " ")

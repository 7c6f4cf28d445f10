"""HTML as the text that a reader sees."""

from selectolax.lexbor import LexborHTMLParser

from feedlabel.errors import InputError

MAX_TAGS = 30_000  # parsing slows with the square of the nesting

_BLOCKS = (
    "p, br, div, li, tr, td, th, h1, h2, h3, h4, h5, h6, blockquote, pre, figcaption, section, dt, dd, hr"
)


def html_to_text(html: str) -> str:
    """Inline tags add no space, so a link that Mastodon splits across spans stays one word."""
    if html.count("<") > MAX_TAGS:
        raise InputError(f"the HTML is over the limit of {MAX_TAGS:,} tags")
    tree = LexborHTMLParser(html.encode(errors="replace").decode())
    tree.strip_tags(["script", "style", "template"])
    for node in tree.css(_BLOCKS):
        node.insert_before("\n")
        node.insert_after("\n")
    lines = (" ".join(line.split()) for line in (tree.body.text() if tree.body else "").splitlines())
    return "\n".join(filter(None, lines))

"""English sentence splitting with NLTK's Punkt, which here needs no downloaded data."""

from collections.abc import Iterator

_ABBREVIATIONS = """
    mr mrs ms messrs dr prof rev fr sr jr st sen sens rep reps gov lt col gen maj capt sgt cpl adm cmdr det
    jan feb aug sep sept oct nov dec a.m p.m
    inc corp co ltd bros dept univ assn ave blvd rd mt ft vs v e.g i.e approx vol ph.d m.d
    u.s u.s.a u.k u.n e.u d.c l.a n.y n.j n.c s.c n.h n.m n.d s.d r.i w.va
    ala ariz calif colo conn fla ga kan ky md mich minn mont neb nev okla pa tenn va vt wis wyo
"""
_ABBREVIATION_SET = frozenset(_ABBREVIATIONS.split())


def split_sentences(text: str) -> Iterator[str]:
    """Lazy: the text past the last sentence taken is not examined."""
    # NLTK takes about a second to import, which a single-CLS model need not pay.
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    # Punkt's parameters grow with every word that they meet, so each text gets its own.
    parameters = PunktParameters()
    parameters.abbrev_types = _ABBREVIATION_SET
    for start, end in PunktSentenceTokenizer(parameters).span_tokenize(text):
        yield text[start:end]

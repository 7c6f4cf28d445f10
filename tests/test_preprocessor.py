from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY

from feedlabel.model import Recipe
from feedlabel.model.base import load_base
from feedlabel.model.sentences import split_sentences
from feedlabel.model.text import normalise
from feedlabel.schemas import Item

TABLE_1 = {
    "single-cls": "[CLS] animal noises . cats me ##ow . dogs bark . [SEP]",
    "tb-cls": "[CLS] animal noises . [SEP] [CLS] cats me ##ow . dogs bark . [SEP]",
    "multi-cls": "[CLS] animal noises . [SEP] [CLS] cats me ##ow . [SEP] [CLS] dogs bark . [SEP]",
}


@cache
def preprocessor(recipe="default", **changes):
    return load_base(Recipe.load(recipe).replace(base=TINY, **changes))[1]


def encode(route, text, title=None):
    return route.encode([route.document(Item(id="1", title=title, text=text))])[0]


def tokens(route, text, title=None):
    return " ".join(map(route.tokenizer.id_to_token, encode(route, text, title).windows[0].ids))


@pytest.mark.parametrize("recipe", TABLE_1)
def test_layouts_give_table_1_of_low_et_al(recipe):
    assert tokens(preprocessor(recipe), "Cats meow. Dogs bark.", "Animal noises.") == TABLE_1[recipe]


def test_single_cls_adds_a_full_stop_to_a_title_without_one():
    assert (
        tokens(preprocessor("single-cls"), "Cats meow. Dogs bark.", "Animal noises") == TABLE_1["single-cls"]
    )


def test_multi_cls_reads_a_title_and_16_sentences_of_62_tokens_at_most():
    route = preprocessor("multi-cls")
    assert len(encode(route, "Dogs bark. " * 40, "Noises").windows[0].cls) == 17
    [window] = encode(route, ("Dogs " + "bark " * 100 + "loudly. ") * 20).windows
    assert window.cls == list(range(0, 512, 64))
    assert len(window.ids) == 512
    assert window.ids[-1] == route.sep_id


def test_abbreviations_do_not_end_a_sentence():
    text = "Dr. Lee left the U.S. Senate on Jan. 5. Nobody noticed! Did Mr. Cho?"
    assert len(list(split_sentences(text))) == 3


def test_coverage_is_the_share_that_was_read():
    route = preprocessor(max_tokens=102)
    assert encode(route, "dog " * 100).coverage == 1
    assert encode(route, "dog " * 400).coverage == 0.25


@pytest.mark.parametrize("recipe", TABLE_1)
def test_special_tokens_typed_in_a_post_are_ordinary_text(recipe):
    route = preprocessor(recipe)
    [window] = encode(route, "one [CLS] two [SEP] three </s>").windows
    assert (window.ids.count(route.cls_id), window.ids.count(route.sep_id)) == (1, 1)


def test_a_word_that_touches_an_emoji_is_kept_and_emoji_differ():
    happy, sad = (tokens(preprocessor(), f"great{emoji}") for emoji in "\U0001f600\U0001f622")
    assert "great" in happy.split()
    assert happy != sad
    assert "[UNK]" not in happy


@pytest.mark.parametrize(
    "written",
    [
        "\uff26\uff49\uff53\uff48 & chips",
        "\U0001d405\U0001d422\U0001d42c\U0001d421 & chips",
        "Fi\u200bsh & ch\u00adips\ufeff",
        "Fish &amp; chips",
        " Fish\r\n&\u00a0chips https://t.co/abc",
        "\x1b[31mFish & chips",
    ],
)
def test_ways_of_writing_one_text_normalise_alike(written):
    assert normalise(written, Recipe()) == "Fish & chips"


@given(st.sampled_from(list(TABLE_1)), st.text(), st.text() | st.just("Dogs bark. " * 30))
def test_any_text_gives_well_formed_windows(recipe, title, text):
    route = preprocessor(recipe, max_tokens=24)
    if route.document(Item(id="1", title=title, text=text)).is_empty:
        return
    encoded = encode(route, text, title)
    assert 0 <= encoded.coverage <= 1
    for window in encoded.windows:
        assert len(window.ids) <= 24
        assert window.ids[-1] == route.sep_id
        assert window.cls == [place for place, token in enumerate(window.ids) if token == route.cls_id]
        assert 1 <= len(window.cls) <= route.layout.slots


@given(
    st.lists(
        st.sampled_from([*"a &;#@\t\xa0\u2014\u2019\u201c\u2026\ufe0f", "amp", "&amp; ", "lt;", "39"])
        | st.characters(min_codepoint=0x2600, max_codepoint=0x27BF)
        | st.characters(min_codepoint=0x1F300, max_codepoint=0x1FAFF)
    ).map("".join)
)
def test_text_that_is_spared_the_repairs_comes_out_as_if_it_had_them(text):
    # An invisible space sends a text the slow way, and is dropped there.
    assert normalise(text, Recipe()) == normalise(f"\u200b{text}", Recipe())

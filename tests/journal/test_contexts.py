"""Trace contexts as text."""

import pytest

from warpforge._journal.contexts import Context, SpanContexts, parse_otel, parse_traceparent

TRACE, SPAN, OTHER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7", "b7ad6b7169203331"


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (f"00-{TRACE}-{SPAN}-01", "01"),
        (f"00-{TRACE}-{SPAN}-02", "00"),
        (f" 00-{TRACE}-{SPAN}-03\t", "01"),
        (f"cc-{TRACE}-{SPAN}-01-what-a-later-version-adds", "01"),
    ],
)
def test_a_traceparent_is_normalised(text, flags):
    assert parse_traceparent(text) == Context(TRACE, SPAN, flags == "01")
    assert parse_traceparent(text).traceparent() == f"00-{TRACE}-{SPAN}-{flags}"


@pytest.mark.parametrize(
    "text",
    [
        *(None, "", f"00-{TRACE}-{SPAN}", f"ff-{TRACE}-{SPAN}-01", f"00-{TRACE}-{SPAN}-01-more"),
        *(f"00-{'0' * 32}-{SPAN}-01", f"00-{TRACE}-{'0' * 16}-01", f"00-{TRACE.upper()}-{SPAN}-01"),
        *(f"00-{TRACE}-{SPAN}-01\n", f"01-{TRACE}-{SPAN}-01x", f"00-{TRACE[1:]}-{SPAN}-01"),
    ],
)
def test_an_invalid_traceparent_is_none(text):
    assert parse_traceparent(text) is None


def test_each_kind_of_word_is_read_and_malformed_ones_are_skipped():
    ours, other = Context(TRACE, SPAN, True), Context(TRACE, OTHER, False)
    words = f"={ours.word()} junk ^{other.word()} +{other.word()}  +{ours.word()} +{other.word()}"
    words += f" ?{ours.word()} +{'0' * 50} {other.word()}0"
    assert parse_otel(words) == SpanContexts(ours, True, other, (other, ours))
    assert parse_otel(None) == SpanContexts(None, False, None, ())


def test_an_older_word_has_no_flags():
    assert parse_otel(TRACE + SPAN) == SpanContexts(Context(TRACE, SPAN, None), False, None, ())

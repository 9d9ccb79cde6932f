"""Masks what looks like a secret in a command line. The words are in `schemas/events.toml`.

The collector's masking.cpp does the same, byte for byte. Where it is unclear how far a secret
reaches, more is masked.
"""

import re
import string
from collections.abc import Iterable, Iterator

from warpforge._schema.events import SECRET_SHAPES, SECRET_WORDS

MASK = b"***"
_Range = tuple[int, int]


def _any_of(words: Iterable[str]) -> bytes:
    return b"(?:%s)" % "|".join(map(re.escape, words)).replace(r"\ ", r"[ \0]").encode()


_ENDINGS = tuple(word.encode() for word in SECRET_WORDS["endings"])
_SHORT = _any_of(SECRET_WORDS["short"])
_SHORT_NAME = re.compile(rb"(?i:[-_.]*%s)|[^a-z]*[-_.]%s" % (_SHORT, _SHORT.upper()))
_VOCABULARY = re.compile(rb"(?i)(?<![a-z0-9])%s[-_.]?token\Z" % _any_of(SECRET_WORDS["vocabulary"]))
_PHRASE = re.compile(rb"(?i)(?<![a-z0-9])%s\Z" % _any_of(SECRET_WORDS["phrases"]))
_SCHEME = re.compile(rb"(?i)(?<![a-z0-9])%s\Z" % _any_of(SECRET_WORDS["schemes"]))
_WEBHOOK = re.compile(rb"(?i)(?<![a-z0-9])%s\Z" % _any_of(SECRET_WORDS["webhooks"]))
_LONGEST_PHRASE = max(len(word) for words in SECRET_WORDS.values() for word in words)
_LOGINS = {word.encode() for word in SECRET_WORDS["logins"]}
_SWITCHES = tuple(word.encode() for word in SECRET_WORDS["switches"])
_HARMLESS = re.compile(
    rb"(?i)%s|(?=[/.~])[\w./~-]*\.%s"
    % (_any_of(SECRET_WORDS["booleans"]), _any_of(SECRET_WORDS["extensions"]))
)
_SMALL_NUMBER = re.compile(rb"[0-9]{1,2}(?:\.[0-9]+)?")
# Not a URL, nor the numbers of a user and a group.
_USER_AND_PASSWORD = re.compile(rb"(?![0-9:]*\Z)[^:]*:(?!//)")
# A volume, as in `/data/secret:/mnt`, and a test, as in `t.py::TestToken::test_x`.
_NO_ASSIGNMENT = re.compile(rb"[/$][\w.-]+:/|:[\w.-]+::")
_SPELT_OUT = re.compile(rb"[a-z]{16}")
_SHAPES = {prefix.encode(): (run, dots) for prefix, run, dots in SECRET_SHAPES}
_PREFIX = re.compile(rb"(?<![A-Za-z0-9])%s" % _any_of(prefix for prefix, _, _ in SECRET_SHAPES))

_WORD = re.compile(rb"://|[\w.-]+")
# What may stand before a name in the same shell word, as in `--env=+db.password=x`.
_LEAD = f"{string.ascii_letters}{string.digits}_.-=+".encode()
_QUOTE = re.compile(rb"""\\*["']""")
# How a shell writes an apostrophe between apostrophes.
_APOSTROPHE = re.compile(rb"""'"'"'|'\\''""")
_ASSIGNMENT = re.compile(rb"=|[ \t]+=[ \t]*|[ \t]*:[ \t]*")
_GAP = re.compile(rb"\0|(?:[ \t\n]|\\\n)+")
_FLAG = re.compile(rb"""(?:\\*["'])?(?:--|-[A-Za-z](?![\w.-]))""")
_AUTHORITY = re.compile(rb"""[^/?#\0 \t\n"]*""")
_URL = re.compile(rb"""[^\0 \t\n"]*""")


def _has_ending(name: bytes) -> bool:
    return name.translate(None, b"-_.").lower().rstrip(b"0123456789").endswith(_ENDINGS)


def _is_secret_name(name: bytes) -> bool:
    return not _VOCABULARY.search(name) if _has_ending(name) else bool(_SHORT_NAME.fullmatch(name))


def _follows(phrase: re.Pattern[bytes], text: bytes, at: int) -> bool:
    return bool(phrase.search(text, max(at - _LONGEST_PHRASE, 0), at))


def _token_start(word: bytes) -> int | None:
    for found in _PREFIX.finditer(word):
        (run, dots), rest = _SHAPES[found[0]], word[found.end() :]
        if max(map(len, re.split(rb"[-_.]", rest))) >= run and rest.count(b".") >= dots:
            return found.start()
    return None


def _is_file_name(text: bytes, start: int, end: int) -> bool:
    """Whether it is words in lower case after a slash, as in `runs/sk-learnbaselineexperiment`."""
    word = text[start:end]
    return text[start - 1 : start] == b"/" and word.islower() and bool(_SPELT_OUT.search(word))


def _end_of(pattern: re.Pattern[bytes], text: bytes, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _last_at_sign(text: bytes, start: int, end: int) -> int:
    """Or -1. That before an image's digest does not count."""
    at = text.rfind(b"@", start, end)
    return text.rfind(b"@", start, at) if at >= 0 and text.startswith(b"@sha256:", at) else at


def _userinfo_end(text: bytes, at: int, last_at_sign: int) -> int:
    authority = text[at : (end := _end_of(_AUTHORITY, text, at))]
    # What follows a colon and is no port is a password, which may hold an unescaped slash.
    spills = b"@" not in authority and re.match(rb"[^:\[]*:(?![0-9]+\Z)", authority)
    return max(at, last_at_sign if spills else _last_at_sign(text, at, end))


def _argument_end(text: bytes, at: int) -> int:
    end = text.find(b"\0", at)
    return len(text) if end < 0 else end


def _leads_its_argument(text: bytes, at: int) -> bool:
    """Whether the rest of the argument is this name's value. In a script after `-c`, it is not."""
    start = text.rfind(b"\0", 0, at) + 1
    before = text[text.rfind(b"\0", 0, start - 1) + 1 : start - 1] if start else b""
    is_script = re.fullmatch(rb"-[a-z]*c", before)
    return not is_script and not text[start:at].strip(_LEAD)


def _quoted_end(text: bytes, at: int, quote: int, escapes: int) -> int:
    """Where a string ends that was opened by `quote` after `escapes` backslashes."""
    end, backslashes = _argument_end(text, at), 0
    while at < end:
        if quote == ord("'") and (apostrophe := _APOSTROPHE.match(text, at)):
            at, backslashes = apostrophe.end(), 0
            continue
        if text[at] == quote and backslashes % (2 * escapes + 2) == escapes:
            return at - escapes
        backslashes = backslashes + 1 if text[at] == ord("\\") else 0
        at += 1
    return end


def _bracketed_end(text: bytes, at: int) -> int:
    end, depth, in_string = _argument_end(text, at), 0, False
    for index in range(at, end):
        in_string ^= text[index] == ord('"')
        if not in_string:
            depth += (text[index] in b"[{") - (text[index] in b"]}")
            if not depth:
                return index + 1
    return end


def _bare_end(text: bytes, at: int, stops: bytes) -> int:
    end = _argument_end(text, at)
    while at < end and (text[at] not in stops or (text[at] == 32 and _follows(_SCHEME, text, at))):
        if quote := _QUOTE.match(text, at):
            if not text[quote.end() : quote.end() + 1].isalnum():
                break  # It closes a string around the value.
            at = _quoted_end(text, quote.end(), quote[0][-1], len(quote[0]) - 1)
            at += len(quote[0])
        else:
            at += 2 if text[at] == ord("\\") else 1
    return min(at, end)


def _extent(text: bytes, at: int, around: bytes, *, in_json: bool) -> _Range:
    """Of a value that is part of an argument. `around` opens the string that its name is in."""
    if apostrophe := _APOSTROPHE.match(text, at):
        return apostrophe.end(), _quoted_end(text, apostrophe.end(), ord("'"), 0)
    if quote := _QUOTE.match(text, at):
        return quote.end(), _quoted_end(text, quote.end(), quote[0][-1], len(quote[0]) - 1)
    if around:
        return at, _quoted_end(text, at, around[-1], len(around) - 1)
    if in_json and text[at : at + 1] in (b"[", b"{"):
        return at, _bracketed_end(text, at)
    return at, _bare_end(text, at, b" \t\n&;|,]}" if in_json else b" \t\n&;|")


def _opening_quote(text: bytes, at: int) -> bytes:
    at = len(text[:at].rstrip(_LEAD))
    if not at or text[at - 1] not in b"\"'":
        return b""
    return text[len(text[: at - 1].rstrip(b"\\")) : at]


def _takes_next_word(text: bytes, start: int, end: int, *, quoted: bool) -> bool:
    """Of a secret's name: an option does, and so does a setting such as `MODEL.HF_TOKEN`."""
    name = text[start:end]
    if name.startswith(b"-"):
        return not name.startswith(_SWITCHES)
    alone = not quoted and text[start - 1 : start] in b"\0 \t\n"
    return alone and _has_ending(name) and b"_" in name


def _value(text: bytes, start: int, end: int, *, named: bool) -> _Range | None:
    """Where the value is that the word from `start` to `end` names or announces."""
    closing = _APOSTROPHE.match(text, end) or _QUOTE.match(text, end)
    at = closing.end() if closing else end
    subscript = bool(closing) and text[at : at + 1] == b"]"  # As in environ["TOKEN"] = "x".
    if named and (assignment := _ASSIGNMENT.match(text, at + subscript)):
        if start and _NO_ASSIGNMENT.match(text, start - 1):
            return None
        at = assignment.end()
        if closing:
            return _extent(text, at, b"", in_json=True)
        if _leads_its_argument(text, start):
            return at, _argument_end(text, at)
        return _extent(text, at, _opening_quote(text, start), in_json=False)
    announces = named and _takes_next_word(text, start, end, quoted=bool(closing))
    if not announces and not _follows(_PHRASE, text, end):
        return None
    listed = bool(closing) and text[at : at + 1] == b","  # As in ["--token", "x"].
    gap = _GAP.match(text, at + listed)
    at = gap.end() if gap else at + listed
    if not (gap or listed) or _FLAG.match(text, at):
        return None
    if text[at - 1] == 0:
        return at, _argument_end(text, at)
    return _extent(text, at, b"", in_json=listed)


def _secret_after(text: bytes, start: int, end: int) -> _Range | None:
    name = text[start:end]
    if text[end : end + 1] == b"/" and _follows(_WEBHOOK, text, end):
        return _extent(text, end + 1, b"", in_json=True)
    is_login = name in _LOGINS
    found = _value(text, start, end, named=is_login or _is_secret_name(name))
    if not found:
        return None
    value = text[found[0] : found[1]]
    if is_login:
        return found if _USER_AND_PASSWORD.match(value) else None
    is_setting = _SHORT_NAME.fullmatch(name) and _SMALL_NUMBER.fullmatch(value)
    return None if is_setting or _HARMLESS.fullmatch(value) else found


def _secrets(text: bytes) -> Iterator[_Range]:
    at = urls_end = last_at_sign = 0
    while word := _WORD.search(text, at):
        start, at = word.span()
        secret: _Range | None
        if word[0] == b"://":
            if at > urls_end:  # A list of URLs is searched once.
                urls_end = _end_of(_URL, text, at)
                last_at_sign = _last_at_sign(text, at, urls_end)
            secret = at, _userinfo_end(text, at, last_at_sign)
        elif (token := _token_start(word[0])) is not None and not _is_file_name(text, start, at):
            secret = start + token, at
        else:
            secret = _secret_after(text, start, at)
        if secret and secret[0] < secret[1]:
            yield secret
            at = secret[1]


def mask(command: bytes) -> bytes:
    """`command` is arguments, each followed by a zero byte."""
    kept, at = [], 0
    for start, end in _secrets(command):
        kept.append(command[at:start])
        at = end
    return MASK.join([*kept, command[at:]])

"""Translates a regular expression from Java's syntax to Python's, and to RE2's where they are equivalent."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from sparkish.sql.functions.strings.regex.character_sets import (
    SURROGATES,
    CharacterSet,
    complement_set,
    create_set,
    format_categories,
)
from sparkish.sql.functions.strings.regex.scanner import Scanner

_MAX_RE2_REPETITION_COUNT = 1000
# A word boundary is found after at most this many consecutive combining marks.
_MAX_MARK_COUNT = 3
_LINE_TERMINATORS = "\n\r\x85\u2028\u2029"
_TERMINATOR = f"[{_LINE_TERMINATORS}]"
_LINE_BREAK = f"(?:\r\n|[\v\f{_LINE_TERMINATORS}])"
_OUTSIDE_CRLF = r"(?!(?<=\r)\n)"


class Fragment(NamedTuple):
    """The translation of a part of a regular expression."""

    python: str
    # None if RE2 has no equivalent.
    re2: str | None
    can_be_empty: bool = False
    # The only text that it matches, if it is a sequence of single characters.
    literal: str | None = None
    # Regular expressions for RE2 that find the texts on which `re2` differs from Java.
    exceptions: frozenset[str] = frozenset()
    has_assertion: bool = False
    starts_with_anchor: bool = False
    # The product of nested repetition counts.
    repetition_count: int = 1
    # For a positive lookahead, or a positive lookbehind of one width: its opening and its body.
    lookaround: "tuple[str, Fragment] | None" = None


class Regex(NamedTuple):
    compiled: re.Pattern[str]
    root: Fragment
    group_indexes: dict[str, int]
    # If a lookbehind starts the expression or a lookahead ends it, an expression that consumes their text.
    # Its first match has the original's first match as group 1, and each other group's index is one higher.
    consuming_root: Fragment | None


def _create_assertion(python: str, re2: str, exception: str | None = None) -> Fragment:
    exceptions = frozenset(filter(None, [exception]))
    return Fragment(
        python,
        re2,
        can_be_empty=True,
        exceptions=exceptions,
        has_assertion=True,
        starts_with_anchor=python == r"\A",
    )


_TEXT_START = _create_assertion(r"\A", r"\A")
_FINAL_LINE_END = _create_assertion(
    rf"{_OUTSIDE_CRLF}(?=(?:\r\n|{_TERMINATOR})?\Z)", r"\z", rf"{_TERMINATOR}\z"
)
_LINE_START = _create_assertion(
    rf"(?:\A|(?<={_TERMINATOR})){_OUTSIDE_CRLF}(?!\Z)", r"\A", rf"{_TERMINATOR}|\A\z"
)
_LINE_END = _create_assertion(rf"{_OUTSIDE_CRLF}(?={_TERMINATOR}|\Z)", r"\z", _TERMINATOR)
_ESCAPES = {
    "A": _TEXT_START,
    "z": _create_assertion(r"\Z", r"\z"),
    "Z": _FINAL_LINE_END,
    "R": Fragment(_LINE_BREAK, _LINE_BREAK),
}


@functools.cache
def _build_word_boundary() -> str:
    """Unlike Python's, Java's words include the combining marks of a letter, but not numerals such as ½."""
    numerals, marks = format_categories("No", "Nl"), format_categories("Mn")
    word, base = rf"[^\W{numerals}]", rf"[^\W_{numerals}]"
    # A lookbehind must have a fixed width.
    after_base = "|".join(f"(?<={base}[{marks}]{{{count}}})" for count in range(_MAX_MARK_COUNT + 1))
    boundary = f"(?:{after_base})(?!{word}|[{marks}])|(?<=_)(?!{word})|(?={word})(?<!_)(?!{after_base})"
    # Between Latin characters, Python's much faster assertion is equivalent.
    is_latin = r"(?<![^\x00-\x7f\xc0-\u02ff])(?![^\x00-\x7f\xc0-\u02ff])"
    return rf"\b{is_latin}|(?!{is_latin})(?:{boundary})"


@functools.lru_cache(maxsize=256)
def translate_regex(pattern: str) -> Regex:
    """Translate `pattern`, or raise `INVALID_PARAMETER_VALUE.PATTERN` or `UnsupportedError`."""
    parser = _Parser(pattern)
    sequences = parser.parse_sequences()
    root = _join_alternatives([_concatenate_fragments(sequence) for sequence in sequences])
    if parser.peek():
        parser.raise_invalid("a closing parenthesis is unmatched")
    try:
        consuming_root = _consume_lookarounds(sequences[0]) if len(sequences) == 1 else None
        return Regex(re.compile(root.python), root, parser.group_indexes, consuming_root)
    except (re.error, OverflowError) as error:
        parser.raise_unsupported(f"a construct that cannot be translated ({getattr(error, 'msg', error)})")


class _Parser(Scanner):
    def __init__(self, pattern: str) -> None:
        super().__init__(pattern)
        self.group_indexes: dict[str, int] = {}
        self._group_count = 0

    def parse_sequences(self) -> list[list[Fragment]]:
        """Return the parts of each alternative."""
        alternatives: list[list[Fragment]] = [[]]
        while self.peek() not in ("", ")"):
            if self.read_match(r"\|"):
                alternatives.append([])
            elif match := self.read_match(r"\(\?([a-zA-Z]*(?:-[a-zA-Z]*)?)\)"):
                self._change_flags(match[1])
            else:
                alternatives[-1].append(self._parse_quantifier(self._parse_atom()))
        return alternatives

    def _parse_atom(self) -> Fragment:
        if self.peek() in "*+?":
            self.raise_invalid("a quantifier has no operand")
        if self.peek() == "{":
            return Fragment("", "", can_be_empty=True)
        if self.read_match(r"\("):
            return self._parse_group()
        if self.read_match(r"\."):
            excluded = "" if "s" in self.flags else "".join(character * 2 for character in _LINE_TERMINATORS)
            return _translate_set(complement_set(create_set(excluded)))
        if self.read_match(r"\^"):
            return _LINE_START if "m" in self.flags else _TEXT_START
        if self.read_match(r"\$"):
            return _LINE_END if "m" in self.flags else _FINAL_LINE_END
        if match := self.read_match(r"\\([bB])"):
            # RE2 considers only ASCII letters.
            lookahead = "?=" if match[1] == "b" else "?!"
            return _create_assertion(f"({lookahead}{_build_word_boundary()})", match[0], r"[^\x00-\x7f]")
        if match := self.read_match(r"\\([AzZR])"):
            return _ESCAPES[match[1]]
        if match := self.read_match(r"\\(?:([1-9])|k<(\w+)>)"):
            return self._parse_backreference(match)
        return _translate_set(self.read_set())

    def _parse_backreference(self, match: re.Match[str]) -> Fragment:
        if match[2] and match[2] not in self.group_indexes:
            self.raise_invalid(f"the group {match[2]!r} does not exist")
        index = self.group_indexes[match[2]] if match[2] else int(match[1])
        while match[1] and self.peek().isdecimal() and index * 10 + int(self.peek()) <= self._group_count:
            index = index * 10 + int(self.read_character())
        flags = "" if "i" not in self.flags else "i" if "u" in self.flags else "ai"
        return Fragment(rf"(?{flags}:\{index})", re2=None, can_be_empty=True)

    def _parse_group(self) -> Fragment:
        outer_flags, opening = self.flags, "("
        if match := self.read_match(r"\?(?:<?[=!]|>)"):
            opening += match[0]
        elif match := self.read_match(r"\?([a-zA-Z]*(?:-[a-zA-Z]*)?):"):
            self._change_flags(match[1])
            opening = "(?:"
        else:
            self._group_count += 1
            if match := self.read_match(r"\?<([a-zA-Z][a-zA-Z0-9]*)>"):
                if match[1] in self.group_indexes:
                    self.raise_invalid(f"the group {match[1]!r} is defined twice")
                self.group_indexes[match[1]] = self._group_count
        alternatives = [_concatenate_fragments(sequence) for sequence in self.parse_sequences()]
        if not self.read_match(r"\)"):
            self.raise_invalid("a group is not closed")
        self.flags = outer_flags
        return _wrap_group(opening, alternatives)

    def _parse_quantifier(self, operand: Fragment) -> Fragment:
        if self.peek() not in ("*", "+", "?", "{"):
            return operand
        match = self.read_match(r"(?:[*+?]|\{(\d+)(?:,(\d*))?\})([?+]?)")
        if match is None or (match[2] and int(match[2]) < int(match[1])):
            self.raise_invalid("a repetition is illegal")
        count = operand.repetition_count * max(int(match[2] or match[1] or 1), 1)
        # Engines disagree on what a repeated group captures when it can match the empty string.
        has_re2 = match[3] != "+" and count <= _MAX_RE2_REPETITION_COUNT and not operand.can_be_empty
        has_re2 |= match[0] in ("?", "??")
        quantifier = re.sub(r"\b0+(?=\d)", "", match[0])
        return operand._replace(
            python=f"(?:{operand.python}){quantifier}",
            re2=f"(?:{operand.re2}){quantifier}" if has_re2 and operand.re2 is not None else None,
            can_be_empty=operand.can_be_empty or quantifier[0] in "*?" or int(match[1] or 1) == 0,
            literal=None,
            starts_with_anchor=False,
            repetition_count=count,
            lookaround=None,
        )

    def _change_flags(self, text: str) -> None:
        added, _, removed = text.partition("-")
        if not set(added + removed) <= set("imsuxdUc"):
            self.raise_invalid("an inline flag is unknown")
        if unsupported := set(added) & set("dUc"):
            self.raise_unsupported(f"the flag {min(unsupported)}")
        self.flags = self.flags.union(added).difference(removed)


def _translate_set(characters: CharacterSet) -> Fragment:
    if len(characters) == 1 and characters[0][0] == characters[0][1] and characters[0][0] not in SURROGATES:
        code = characters[0][0]
        return Fragment(f"\\U{code:08x}", f"\\x{{{code:x}}}", literal=chr(code))
    negation = "" if characters else "^"
    ranges = characters or complement_set(characters)
    python = "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges)
    re2 = "".join(f"\\x{{{first:x}}}-\\x{{{last:x}}}" for first, last in ranges)
    return Fragment(f"[{negation}{python}]", f"[{negation}{re2}]")


def _combine_fragments(parts: Sequence[Fragment], separator: str, can_be_empty: bool) -> Fragment:
    re2_parts = [part.re2 for part in parts if part.re2 is not None]
    return Fragment(
        separator.join(part.python for part in parts),
        separator.join(re2_parts) if len(re2_parts) == len(parts) else None,
        can_be_empty,
        exceptions=frozenset().union(*(part.exceptions for part in parts)),
        has_assertion=any(part.has_assertion for part in parts),
        repetition_count=max((part.repetition_count for part in parts), default=1),
    )


def _concatenate_fragments(parts: Sequence[Fragment]) -> Fragment:
    literals = [part.literal for part in parts if part.literal is not None]
    return _combine_fragments(parts, "", all(part.can_be_empty for part in parts))._replace(
        literal="".join(literals) if len(literals) == len(parts) else None,
        starts_with_anchor=bool(parts) and parts[0].starts_with_anchor,
    )


def _join_alternatives(parts: Sequence[Fragment]) -> Fragment:
    return (
        parts[0]
        if len(parts) == 1
        else _combine_fragments(parts, "|", any(part.can_be_empty for part in parts))
    )


def _wrap_group(opening: str, alternatives: Sequence[Fragment]) -> Fragment:
    if opening.startswith("(?<"):
        # Python requires a lookbehind to have one width, so each alternative gets its own.
        separator = "|" if opening == "(?<=" else ""
        return Fragment(
            f"(?:{separator.join(f'{opening}{part.python})' for part in alternatives)})",
            re2=None,
            can_be_empty=True,
            lookaround=(opening, alternatives[0]) if opening == "(?<=" and len(alternatives) == 1 else None,
        )
    body = _join_alternatives(alternatives)
    if opening not in ("(", "(?:"):
        lookaround = (opening, body) if opening == "(?=" else None
        return Fragment(f"{opening}{body.python})", re2=None, can_be_empty=True, lookaround=lookaround)
    re2 = None if body.re2 is None else f"{opening}{body.re2})"
    return body._replace(python=f"{opening}{body.python})", re2=re2, literal=None)


def _consume_lookarounds(sequence: Sequence[Fragment]) -> Fragment | None:
    """Return `Regex.consuming_root`, or None unless RE2 has an equivalent of it."""
    parts, prefix, suffix = list(sequence), [], []
    if parts and (lookaround := parts[0].lookaround) and lookaround[0] == "(?<=":
        prefix, parts = [lookaround[1]], parts[1:]
    if parts and (lookaround := parts[-1].lookaround) and lookaround[0] == "(?=":
        suffix, parts = [_wrap_group("(?:", [lookaround[1]])], parts[:-1]
    root = _concatenate_fragments([*prefix, _wrap_group("(", [_concatenate_fragments(parts)]), *suffix])
    if root.re2 is None or not (prefix or suffix) or (prefix and re.compile(prefix[0].python).groups):
        return None
    return root

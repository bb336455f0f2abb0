"""The words and expressions of one line, read by precedence climbing. No text reaches Python's parser."""

import difflib
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from popfield.base.errors import DataError
from popfield.members.equations.expressions import COMPARISONS, FUNCTIONS, Node, applied, named, number

MOST_DEPTH, MOST_PARTS = 100, 2_000
_KEYWORDS = ("and", "or", "not", "if", "else")
_WORD = r"[^\W\d]\w*"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>{_WORD}|`[^`"]+`)
      | (?P<text>"[^"]*"|(?<![\w`'])'[^'"]*')
      | (?P<symbol>\*\*|//|[<>=!]=|[-+*/%()<>=,~'])
      | (?P<comment>\#.*)
      | (?P<other>\S)
    )""",
    re.VERBOSE,
)
# What word processors make of quotes, primes and minus signs.
_TYPESET = str.maketrans("\u2018\u2019\u2032\u201c\u201d\u2212\u2013\ufeff", "'''\"\"-- ")
_HINTS = {"^": " A power is written **.", "&": " Write and.", "|": " Write or.", ";": " Use one line each."}
_OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGN, _POWER = range(1, 9)
_BINDING = (
    {"or": _OR, "and": _AND, "**": _POWER}
    | dict.fromkeys(COMPARISONS, _COMPARE)
    | dict.fromkeys("+-", _SUM)
    | dict.fromkeys(("*", "/", "//", "%"), _PRODUCT)
)
LEVEL = re.compile(r'(?P<column>[^"]+) == "(?P<level>[^"]*)"')  # The name of a covariate's indicator.


class Token(NamedTuple):
    kind: str
    text: str
    end: int


def fault(line: int, message: str) -> DataError:
    return DataError(f"Line {line} of the equations: {message}")


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that gives the most similar of the `known` names, or nothing if there are none."""
    lowered = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower()[:100], list(lowered), n=1, cutoff=0)
    return f" The nearest known name is {lowered[close[0]]!r}." if close else ""


def written(name: str) -> str:
    """A name as the language spells it: in backticks unless it is a plain word."""
    return name if re.fullmatch(_WORD, name) and name not in _KEYWORDS else f"`{name}`"


def tokens_of(text: str, line: int) -> list[Token]:
    found = []
    for match in _TOKEN.finditer(text.translate(_TYPESET).rstrip()):
        kind = str(match.lastgroup)
        word = match[kind]
        if kind == "other":
            raise fault(line, f"{word!r} has no meaning here.{_HINTS.get(word, '')}")
        if kind == "comment":
            break
        if word in _KEYWORDS:
            kind = "symbol"
        elif kind == "text" or word[0] == "`":
            word = word[1:-1]
        found.append(Token(kind, word, match.end()))
    return found


class Reader:
    """A place in the tokens of one statement."""

    def __init__(self, tokens: list[Token], line: int) -> None:
        self.tokens, self.line = [*tokens, Token("end", "", 0)], line
        self.place = self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.place]

    def take(self, symbol: str) -> bool:
        """Step over `symbol` if it is next."""
        found = self.next[:2] == ("symbol", symbol)
        self.place += found
        return found

    def unexpected(self, wanted: str) -> DataError:
        found = "the end of the line" if self.next.kind == "end" else repr(self.next.text[:40])
        return fault(self.line, f"expected {wanted}, but found {found}.")

    def expect(self, symbol: str) -> None:
        if not self.take(symbol):
            raise self.unexpected(repr(symbol))

    def word(self, kind: str = "name") -> str:
        """The next token, which must be of this kind."""
        if self.next.kind != kind:
            raise self.unexpected("the end of the line" if kind == "end" else f"a {kind}")
        self.place += 1
        return self.tokens[self.place - 1].text

    def expression(self, least: int = 0) -> Node:
        """The longest expression whose operators bind at least as tightly as `least`."""
        self.depth += 1
        self._check(self.depth)
        left, compared = self._operand(), None
        while self.next.kind == "symbol" and _BINDING.get(op := self.next.text, -1) >= least:
            self.place += 1
            if op in ("==", "!=") and left.op == "name" and self.next.kind == "text":
                level = named(f'{left.name} == "{self.word("text")}"')
                left = level if op == "==" else applied("not", level)
                continue
            right = self.expression(_SIGN if op == "**" else _BINDING[op] + 1)
            if compared is not None and op in COMPARISONS:
                left = applied("and", left, applied(op, compared, right))
            else:
                left = applied(op, left, right)
            compared = right if op in COMPARISONS else None
            self._check(left.depth, left.size)
        if least == 0 and self.take("if"):
            test = self.expression(_OR)
            self.expect("else")
            left = applied("where", test, left, self.expression())
        self._check(left.depth, left.size)
        self.depth -= 1
        return left

    def _check(self, depth: int, size: int = 0) -> None:
        if size > MOST_PARTS:
            raise fault(self.line, f"it has over {MOST_PARTS:,} parts. Give some of its parts names.")
        if depth > MOST_DEPTH:
            raise fault(self.line, f"it nests more than {MOST_DEPTH} deep. Give some of its parts names.")

    def _operand(self) -> Node:
        if self.take("-"):
            return applied("negative", self.expression(_SIGN))
        if self.take("+"):
            return self.expression(_SIGN)
        if self.take("not"):
            return applied("not", self.expression(_NOT))
        if self.take("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if self.next.kind == "number":
            value = float(self.word("number"))
            if not math.isfinite(value):
                raise fault(self.line, "a number is too large.")
            return number(value)
        if self.next.kind != "name":
            raise self.unexpected("a number, a name or '('")
        name = self.word()
        return self._call(name) if self.take("(") else named(name)

    def _call(self, name: str) -> Node:
        if name == "fit":
            raise fault(self.line, "fit(...) needs a line of its own, as in p = fit(1).")
        if name in ("normal", "lognormal", "logitnormal"):
            raise fault(self.line, f"{name}(...) needs a line of its own with ~, as in p ~ {name}(0.5).")
        if name not in FUNCTIONS:
            hint = " The natural logarithm is log." if name == "ln" else nearest(name, FUNCTIONS)
            raise fault(self.line, f"{name[:40]!r} is not a function.{hint}")
        arguments = [self.expression()]
        while self.take(","):
            arguments.append(self.expression())
        self.expect(")")
        least, most = FUNCTIONS[name]
        if not least <= len(arguments) <= most:
            count = least if least == most else f"{least} to {most}"
            raise fault(self.line, f"{name} takes {count} value{'s' * (most > 1)}, not {len(arguments)}.")
        return applied(name, *arguments)

"""The text of a model, read into its statements."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from popfield.base.errors import DataError
from popfield.members.equations.expressions import Node, evaluate, number
from popfield.members.equations.links import DISTRIBUTIONS, Parameter
from popfield.members.equations.syntax import Reader, Token, fault, nearest, tokens_of

MOST_CHARACTERS = 20_000
MOST_STATES = 30
MOST_PARAMETERS = 100
MOST_NETWORKS = 8
_DOSE_OPTIONS = ("into", "cmt", "lag", "fraction", "duration")
_FORMS = "x' = ..., x(0) = ..., name = ..., p ~ lognormal(...), dose(...) or correlate(...)"


@dataclass(frozen=True)
class Route:
    """A `dose(...)` line. `compartment` is 0 where it takes the doses of any."""

    line: int
    column: str
    state: str
    compartment: int
    lag: Node
    fraction: Node
    duration: Node | None


@dataclass(frozen=True)
class Correlation:
    """A `correlate(...)` line. `guesses` are the lower triangle of the correlation matrix, row by row."""

    line: int
    names: tuple[str, ...]
    guesses: tuple[float, ...]

    @property
    def matrix(self) -> np.ndarray:
        lower = np.zeros((len(self.names),) * 2)
        lower[np.tril_indices(len(lower), -1)] = self.guesses or 0
        return np.eye(len(lower)) + lower + lower.T


@dataclass
class Equations:
    """What a text says. An initial value is a definition or a parameter with a name such as `x(0)`."""

    text: str
    rates: dict[str, Node] = field(default_factory=dict)
    definitions: dict[str, Node] = field(default_factory=dict)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    routes: list[Route] = field(default_factory=list)
    correlations: list[Correlation] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)

    def expressions(self) -> Iterator[tuple[int, Node]]:
        """Every expression, with its line."""
        for name, node in (self.rates | self.definitions).items():
            yield self.lines[name], node
        for route in self.routes:
            yield from ((route.line, node) for node in (route.lag, route.fraction, route.duration) if node)


def parse(text: str) -> Equations:
    """Read a model. Whatever is wrong with it is a DataError that gives the line."""
    if len(text) > MOST_CHARACTERS:
        raise DataError(f"The equations have {len(text):,} characters; the limit is {MOST_CHARACTERS:,}.")
    equations = Equations(text)
    for first, _, tokens in statements(text):
        reader = Reader(tokens, first)
        _read_statement(reader, equations)
        reader.word("end")
    if not equations.lines:
        raise DataError(f"The equations are empty. A line is one of {_FORMS}.")
    networks = {node for _, top in equations.expressions() for node in top.walk() if node.op == "learn"}
    for count, most, what in [
        (len(equations.rates), MOST_STATES, "states"),
        (len(equations.parameters), MOST_PARAMETERS, "parameters"),
        (len(networks), MOST_NETWORKS, "learn terms"),
    ]:
        if count > most:
            raise DataError(f"The equations have {count} {what}; the limit is {most}.")
    _check_references(equations)
    return equations


def statements(text: str) -> Iterator[tuple[int, int, list[Token]]]:
    """(first line, last line, tokens). A statement goes on over lines while a bracket is open."""
    pending: list[Token] = []
    first = unclosed = 0
    for line, content in enumerate(text.splitlines(), 1):
        tokens = tokens_of(content, line)
        first = first if pending else line
        pending += tokens
        unclosed += sum(
            (token.text == "(") - (token.text == ")") for token in tokens if token.kind == "symbol"
        )
        if pending and unclosed <= 0:
            yield first, line, pending
            pending, unclosed = [], 0
    if pending:
        raise fault(first, "a bracket is never closed.")


def _read_statement(reader: Reader, equations: Equations) -> None:
    name = reader.word()
    if reader.take("("):
        if reader.next[:2] == ("number", "0"):
            reader.word("number")
            reader.expect(")")
            name += "(0)"
        elif name == "dose":
            return equations.routes.append(_read_route(reader))
        elif name == "correlate":
            return equations.correlations.append(_read_correlation(reader))
        else:
            raise fault(reader.line, f"a line is one of {_FORMS}.")
    if name == "t":
        raise fault(reader.line, "'t' is the time, and cannot be defined.")
    if name in equations.lines:
        raise fault(reader.line, f"{name!r} is already defined on line {equations.lines[name]}.")
    equations.lines[name] = reader.line
    if not name.endswith("(0)") and reader.take("'"):
        reader.expect("=")
        equations.rates[name] = reader.expression()
    elif reader.take("~"):
        kind = reader.word()
        if kind not in DISTRIBUTIONS:
            raise fault(reader.line, f"{kind[:40]!r} is not a distribution.{nearest(kind, DISTRIBUTIONS)}")
        equations.parameters[name] = _read_parameter(reader, name, kind)
    elif not reader.take("="):
        raise fault(reader.line, f"a line is one of {_FORMS}.")
    elif reader.next.text == "fit" and reader.tokens[reader.place + 1].text == "(":
        equations.parameters[name] = _read_parameter(reader, name, reader.word())
    else:
        equations.definitions[name] = reader.expression()
    return None


def _read_number(reader: Reader) -> float:
    node = reader.expression()
    if node.names or any(part.op == "learn" for part in node.walk()):
        raise fault(reader.line, "a guess must be a number. Put covariates in a definition of their own.")
    with np.errstate(all="ignore"):
        value = float(evaluate(node, {}))
    if not math.isfinite(value):
        raise fault(reader.line, "a guess must be a finite number.")
    return value


def _read_parameter(reader: Reader, name: str, kind: str) -> Parameter:
    reader.expect("(")
    guess = _read_number(reader)
    spread = _read_number(reader) if kind != "fit" and reader.take(",") else None
    reader.expect(")")
    if kind == "lognormal" and guess <= 0:
        raise fault(reader.line, f"the guess of {name!r} is its median, not a logarithm: it must be above 0.")
    if kind == "logitnormal" and not 0 < guess < 1:
        raise fault(reader.line, f"the guess of {name!r} is its median: it must lie between 0 and 1.")
    if spread is not None and spread < 0:
        raise fault(reader.line, f"the SD of {name!r} cannot be negative.")
    return Parameter(name, kind, guess, spread)


def _read_route(reader: Reader) -> Route:
    column = reader.word("text" if reader.next.kind == "text" else "name")
    given: dict[str, Node] = {}
    while reader.take(","):
        option = reader.word()
        if option not in _DOSE_OPTIONS:
            raise fault(reader.line, f"dose has no option {option[:40]!r}.{nearest(option, _DOSE_OPTIONS)}")
        if option in given:
            raise fault(reader.line, f"{option}= is given twice.")
        reader.expect("=")
        given[option] = reader.expression()
    reader.expect(")")
    if "into" not in given or given["into"].op != "name":
        raise fault(reader.line, "dose needs into= and the name of a state, as in dose(amt, into=gut).")
    compartment = given["cmt"].number if "cmt" in given else 0
    if "cmt" in given and not (1 <= compartment < 1e6 and compartment % 1 == 0):
        raise fault(reader.line, "cmt= takes a whole number from 1 up.")
    lag, fraction = given.get("lag", number(0)), given.get("fraction", number(1))
    state = given["into"].name
    return Route(reader.line, column, state, int(compartment), lag, fraction, given.get("duration"))


def _read_correlation(reader: Reader) -> Correlation:
    names = [reader.word()]
    guesses: list[float] = []
    while reader.take(","):
        if reader.next.kind == "name" and not guesses:
            names.append(reader.word())
        else:
            guesses.append(_read_number(reader))
    reader.expect(")")
    if not 2 <= len(names) <= MOST_PARAMETERS:
        raise fault(reader.line, f"correlate takes from 2 to {MOST_PARAMETERS} parameters.")
    pairs = math.comb(len(names), 2)
    found = Correlation(reader.line, tuple(names), tuple(guesses))
    if guesses and (len(guesses) != pairs or np.linalg.eigvalsh(found.matrix.clip(-1, 1))[0] <= 1e-12):
        raise fault(reader.line, f"the numbers must be the {pairs} below a correlation matrix's diagonal.")
    return found


def _check_references(equations: Equations) -> None:
    starts = [(line, name[:-3]) for name, line in equations.lines.items() if name.endswith("(0)")]
    for line, state in starts + [(route.line, route.state) for route in equations.routes]:
        if state not in equations.rates:
            hint = nearest(state, equations.rates)
            raise fault(line, f"{state!r} is not a state: no line gives {state}' = ...{hint}")
    varying = [name for name, parameter in equations.parameters.items() if parameter.varies]
    seen = set()
    for group in equations.correlations:
        for name in group.names:
            if name not in varying:
                hint = nearest(name, varying)
                raise fault(group.line, f"{name!r} is not a parameter that differs between subjects.{hint}")
            if name in seen:
                raise fault(group.line, f"{name!r} is correlated twice. Put the whole group on one line.")
            seen.add(name)

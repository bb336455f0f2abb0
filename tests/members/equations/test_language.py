import math
import random
import time

import numpy as np
import pytest

import popfield as pf
from popfield.members.equations.expressions import evaluate
from popfield.members.equations.parser import parse
from popfield.members.equations.system import bind

DATA = pf.Population.from_arrays([[1.0, 2.0]], channels=["x"], covariates={"weight": [70], "sex": ["f"]})
MODEL = """
dose(amt, into=gut, cmt=1, lag=tlag, fraction=f, duration=2)
gut' = -ka * gut  # absorbed
a' = ka * gut - cl * (weight / 70) ** 0.75 * x * exp(learn(x, t))
a(0) = 1 if sex == "f" else 2
x = a / max(v, 1e-3)
ka ~ lognormal(1, 0.2)
cl ~ normal(-1)
f ~ logitnormal(0.5)
v ~ lognormal(10)
tlag = fit(0.5)
correlate(cl, v, 0.3)
"""


def expression(rng, depth):
    """Text without brackets to spare, so that precedence decides."""
    if depth == 0:
        return rng.choice(["a", "b", "2.", "0.5", "3e-1"])
    x, y, z = (expression(rng, rng.randrange(depth)) for _ in range(3))
    operator = rng.choice(["+", "-", "*", "/", "**", "%", "//", "<", ">=", "==", "!="])
    forms = [f"{x} {operator} {y}"] * 6 + [
        f"-{x}",
        f"({x})",
        f"sin({x})",
        f"min({x}, {y})",
        f"({x} if {y} else {z})",
    ]
    return rng.choice([*forms, f"({x} > 1 and {y} > 1 or not {z})"])


def test_expressions_mean_what_python_does():
    rng, compared = random.Random(0), 0
    for _ in range(3000):
        text = expression(rng, 5)
        try:
            expected = float(eval(text, {"a": 1.3, "b": 0.7, "sin": math.sin}))
        except ArithmeticError, TypeError, ValueError:
            continue
        with np.errstate(all="ignore"):
            found = evaluate(parse(f"y = {text}").definitions["y"], {"a": 1.3, "b": 0.7})
        if np.isfinite(found):  # Python goes on through complex numbers.
            assert found == pytest.approx(expected, rel=1e-9), text
            compared += 1
    assert compared > 2500


def mutated(rng):
    parts = [
        *"()'\"`=~,#\n*-.e0 \t\x00é²",
        "**",
        "(0)",
        "fit(",
        "learn(",
        "dose(",
        " if ",
        "x",
        "t",
        "1e999",
        "v",
    ]
    text = MODEL
    for _ in range(rng.randint(1, 4)):
        at, source = rng.randrange(len(text)), rng.randrange(len(text))
        added = rng.choice([rng.choice(parts), "", text[source : source + rng.randrange(30)]])
        text = text[:at] + added + text[at + rng.choice([0, 0, 1, 5]) :]
    return text


def test_any_text_is_read_or_refused_clearly():
    rng, outcomes = random.Random(0), []
    for _ in range(1500):
        try:
            outcomes.append(bool(bind(parse(mutated(rng)), DATA).channels))
        except pf.DataError as error:
            assert "equations" in str(error)
            outcomes.append(False)
    assert 0.02 < np.mean(outcomes) < 0.6


def test_order_and_indentation_do_not_matter():
    rng, lines, first = random.Random(0), MODEL.splitlines(), bind(parse(MODEL), DATA)
    for _ in range(20):
        rng.shuffle(lines)
        other = bind(parse("\r\n".join(" " * rng.randrange(5) + line for line in lines)), DATA)
        assert other.equations.rates == first.equations.rates
        assert (dict(other.definitions), set(other.parameters)) == (
            dict(first.definitions),
            set(first.parameters),
        )


def test_text_as_people_type_it():
    plain = parse("x' = -lambda * (x - 1)\nlambda = fit(1)")
    typed = parse("\ufeffx\u2019 = \u2212`lambda`\u00a0* (x  # it's split\n   - 1)\nlambda = fit(1)")
    assert typed.rates == plain.rates


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x' = -k * x\n\nk = wieght", r"Line 3 .*'wieght' is not known.*'weight'"),
        ("x = exq(t)", r"Line 1 .*not a function.*'exp'"),
        ("x = t ^ 2", r"power is written \*\*"),
        ("x = 1\nx = 2", "Line 2 .*already defined on line 1"),
        ("x = a\na = x + 1", "defined by itself"),
        ("x = k\nk = lognormal(1)", "with ~"),
        ("x = k\nk ~ lognormal(-2)", "median, not a logarithm"),
        ("x = k\nk ~ lognorm(1)", "'lognormal'"),
        ("x = (1 +\n2", "Line 1 .*never closed"),
        ("x' = 1\ndose(amt, into=y)", "Line 2 .*'y' is not a state"),
        ("x' = 1\nx(0) = x", "cannot depend on the state"),
        ("y = 1", "what the channel 'x' measures"),
        ("x = a\na = fit(1)\nb ~ normal(0)\ncorrelate(a, b)", "'a' is not a parameter that differs"),
        ("# nothing", "empty"),
        ("x = __import__('os').getcwd()", "no meaning"),
        ("x = open(t)", "not a function"),
        ("x = [t for t in t]", "no meaning"),
    ],
)
def test_errors_say_what_and_where(text, message):
    with pytest.raises(pf.DataError, match=message):
        bind(parse(text), DATA)


@pytest.mark.parametrize(
    "text",
    [
        "x = " + "(" * 9000 + "1" + ")" * 9000,
        "x = " + "-" * 19000 + "1",
        "x = 1" + "+1" * 9000,
        "x = 2" + "**2" * 6000,
        "x = 1" + " if t else 1" * 1500,
        "x = 1\n" * 1_000_000,
        "\n".join(f"x{k}' = 1" for k in range(31)),
    ],
    ids=range(7),
)
def test_limits_are_stated_at_once(text):
    start = time.process_time()
    with pytest.raises(pf.DataError, match=r"limit is|nests more than"):
        parse(text)
    assert time.process_time() - start < 1


def test_comparisons_within_comparisons_do_not_double_the_work():
    with pytest.raises(pf.DataError, match="Give some of its parts names"):
        parse("x = " + "0 < (" * 40 + "t" + ") < 1" * 40)

"""Named models, each a text like a user's, for the channels `y` and `z` and the doses `d`."""

import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from popfield.base.errors import DataError
from popfield.members.equations import guesses, solutions
from popfield.members.equations.parser import parse
from popfield.members.equations.syntax import nearest, written
from popfield.members.equations.system import Solution, System, bind, levels
from popfield.population import Population


@dataclass(frozen=True)
class Law:
    """`text` has a place such as `{rate}` for each guess."""

    title: str
    text: str
    guess: Callable[[Population], Mapping[str, float]]
    solution: Solution | None = None
    channels: int = 1

    def written(self, data: Population) -> str:
        """The text in the names of these data, with guesses from them."""
        text = textwrap.dedent(self.text).lstrip("\n")
        with np.errstate(all="ignore"):
            known = self.guess(data)
        text = text.format_map(
            {name: f"{value:.3g}" if np.isfinite(value) and value else 1 for name, value in known.items()}
        )
        names = {name: f"{name}_" for name in data.channels}
        names |= dict(zip("yz", map(written, data.channels), strict=False))
        names |= dict(zip("d", map(written, data.dose_names), strict=False))
        # The law's own names give way to those of channels. Functions, options and comments stay.
        return re.sub(r"#.*|\b[a-z]\w*\b(?!\((?!0\))|=)", lambda word: names.get(word[0], word[0]), text)


def _drug(compartments: int, *, oral: bool, saturable: bool) -> Law:
    elimination = "vm * y / (km + y)" if saturable else "cl * y"
    exchange = "q * (y - peripheral / vp)"
    lines = [
        f"dose(d, into={'gut' if oral else 'central'})",
        *["gut' = -ka * gut"] * oral,
        f"central' = {'ka * gut - ' if oral else '-'}{elimination}{f' - {exchange}' * (compartments - 1)}",
        *[f"peripheral' = {exchange}"] * (compartments - 1),
        "y = central / v",
    ]
    names = [*["ka"] * oral, *(["vm", "km"] if saturable else ["cl"]), "v", *["q", "vp"] * (compartments - 1)]
    title = f"{'one compartment' if compartments == 1 else 'two compartments'} with "
    title += "first-order absorption" if oral else "intravenous doses"
    title += " and saturable elimination" * saturable
    return Law(
        title, "\n".join([*lines, *(f"{name} ~ lognormal({{{name}}})" for name in names), ""]), guesses.drug
    )


def drug_name(compartments: int, *, oral: bool, saturable: bool) -> str:
    size = "one_compartment" if compartments == 1 else "two_compartment"
    return f"{size}_{'oral' if oral else 'bolus'}{'_saturable' * saturable}"


LAWS: dict[str, Law] = {
    **{
        drug_name(size, oral=oral, saturable=saturable): _drug(size, oral=oral, saturable=saturable)
        for size in (1, 2)
        for oral in (False, True)
        for saturable in (False, True)
    },
    "turnover": Law(
        "turnover towards a steady level",
        """
        y' = kout * (level - y)
        y(0) ~ normal({start}, {scatter})
        level ~ normal({level}, {scatter})
        kout ~ lognormal({kout})
        """,
        guesses.turnover,
        solutions.turnover,
    ),
    "exponential": Law(
        "exponential growth or decay",
        """
        y' = rate * y
        y(0) ~ lognormal({start})
        rate ~ normal({average})
        """,
        guesses.growth,
        solutions.exponential,
    ),
    "logistic": Law(
        "logistic growth",
        """
        y' = rate * y * (1 - y / capacity)
        y(0) ~ lognormal({start})
        rate ~ lognormal({rate})
        capacity ~ lognormal({capacity})
        """,
        guesses.growth,
        solutions.logistic,
    ),
    "baranyi": Law(
        "Baranyi's growth after a lag",
        """
        y' = rate * readiness * y * (1 - y / capacity)
        readiness' = rate * readiness * (1 - readiness)
        readiness(0) = exp(-rate * lag)
        y(0) ~ lognormal({start})
        rate ~ lognormal({rate})
        lag ~ lognormal({lag})
        capacity ~ lognormal({capacity})
        """,
        guesses.growth,
        solutions.baranyi,
    ),
    "gompertz": Law(
        "Gompertz growth",
        """
        y' = slowing * y * log(capacity / y)
        y(0) ~ lognormal({start})
        slowing ~ lognormal({slowing})
        capacity ~ lognormal({capacity})
        """,
        guesses.growth,
        solutions.gompertz,
    ),
    "gompertz_zwietering": Law(
        "Gompertz growth after a lag, in Zwietering's form",
        """
        y = start * exp(rise * exp(-exp(1 + exp(1) * rate * (lag - t) / rise)))
        start ~ lognormal({start})
        rate ~ lognormal({rate})
        lag ~ normal({onset}, {lag})
        rise ~ lognormal({rise})
        """,
        guesses.growth,
    ),
    "damped_oscillator": Law(
        "a damped oscillator",
        """
        y' = velocity
        velocity' = -(2 * pi / period) ** 2 * (y - level) - 2 * damping * velocity
        y(0) ~ normal({start}, {scatter})
        velocity(0) ~ normal({velocity}, {speed})
        period ~ lognormal({period}, 0.1)
        damping ~ normal({damping})
        level ~ normal({level}, {drift})
        """,
        guesses.oscillation,
    ),
    "lotka_volterra": Law(
        "Lotka and Volterra's prey and predator",
        """
        y' = y * (growth - predation * z)
        z' = z * (conversion * y - death)
        y(0) ~ lognormal({prey}, 1)
        z(0) ~ lognormal({predator}, 1)
        growth ~ lognormal({growth}, 0.1)
        predation ~ lognormal({predation}, 0.1)
        conversion ~ lognormal({conversion}, 0.1)
        death ~ lognormal({growth}, 0.1)
        """,
        guesses.predation,
        channels=2,
    ),
    "sir": Law(
        "an SIR epidemic",
        """
        susceptible' = -r0 * recovery * susceptible * y / size
        y' = recovery * y * (r0 * susceptible / size - 1)
        susceptible(0) = size
        y(0) ~ lognormal({start}, 1)
        r0 ~ lognormal({r0}, 0.1)
        recovery ~ lognormal({recovery}, 0.1)
        size ~ lognormal({size})
        """,
        guesses.epidemic,
    ),
}


def library_name(equations: str) -> str:
    """The law that `equations` names, or "" if it names none."""
    name = re.sub(r"[ -]", "_", equations.strip().lower())
    return name if name in LAWS else ""


def system_for(equations: str, data: Population, counted: tuple[str, ...] = ()) -> System:
    """A text or a named law, bound to these data."""
    system = bind(parse(written_for(equations, levels(data, counted))), data, counted)
    return replace(system, solution=solution_of(library_name(equations)))


def solution_of(name: str) -> Solution | None:
    return LAWS[name].solution if name in LAWS else None


def written_for(equations: str, data: Population) -> str:
    """The text of the law that `equations` names, or `equations` itself if that is no mere name."""
    name = equations.strip()
    if not name or re.search(r"[=~(\n]", name):
        return equations
    law = LAWS.get(library_name(name))
    if law is None:
        raise DataError(
            f"The library has no model {name[:60]!r}.{nearest(name, LAWS)} It has {', '.join(LAWS)}. "
            "For a file of equations, pass its text."
        )
    if len(data.channels) != law.channels:
        raise DataError(
            f"{name} describes {law.channels} channel(s), but the data have {list(data.channels)}."
        )
    if len(data.dose_names) != (dosed := law.guess is guesses.drug):
        wanted = "one column of doses, named with doses=" if dosed else "no doses"
        raise DataError(f"{name} takes {wanted}, but the data have {list(data.dose_names) or 'none'}.")
    if law.guess is guesses.predation and not guesses.leads(data):
        data = data.with_values(data.values[:, ::-1], data.channels[::-1])
    return law.written(data)

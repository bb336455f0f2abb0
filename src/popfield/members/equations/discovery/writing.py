"""A model as text in the language of equations, with a name for each constant."""

from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np

from popfield.members.equations.discovery.model import Model
from popfield.members.equations.discovery.terms import KINDS, shape_name, text_of


class Writer:
    """`variables` are the channels and inputs as the language spells them. `taken` names are not used."""

    def __init__(self, model: Model, variables: Sequence[str], taken: Sequence[str]) -> None:
        self.model, self.variables = model, variables
        self.count = len(model.entries)
        letters = [ascii_lowercase[state] for state, _ in model.entries]
        letters += [shape_name(model.entries[k][1]) for k in model.shapes]
        self.names = []
        for k, letter in enumerate(letters):
            name = f"{letter}{letters[: k + 1].count(letter)}"
            while name in taken:
                name += "_"
            self.names.append(name)
        # The text has the signs, so that every constant is positive.
        self.signs = np.where(model.constants < 0, -1, 1)[: self.count]
        self.near_zero = model.variables.min(axis=1) < 0.1 * model.nodes.scales

    def term(self, entry: int, shape: str) -> str:
        return text_of(self.model.entries[entry][1], self.variables, shape, self.near_zero.tolist())

    def text(self) -> str:
        states = range(len(self.model.paths))
        constants = [self._constant(k) for k in np.argsort(self.model.owners, kind="stable").tolist()]
        parts = [
            list(map(self._rate, states)),
            constants + self._correlation(),
            list(map(self._start, states)),
        ]
        return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"

    def _rate(self, state: int) -> str:
        model, parts = self.model, []
        for k in np.flatnonzero(model.states[: self.count] == state).tolist():
            term = self.term(k, self.names[model.shapes[k]] if k in model.shapes else "")
            parts.append((self.signs[k], self.names[k], term))
        return f"{self.variables[state]}' = {summed(parts)}"

    def _constant(self, k: int) -> str:
        name, value, spread = self.names[k], self.model.constants[k], self.model.spreads[k]
        if k >= self.count:
            size = np.exp(value)
            return f"{name} ~ lognormal({size:.8g}, {spread:.4g})" if spread else f"{name} = fit({size:.8g})"
        if not spread:
            return f"{name} = fit({abs(value):.8g})"
        if np.any(self.model.own[k] / value <= -1):
            return f"{name} ~ normal({abs(value):.8g}, {spread:.4g})"
        # With the same mean and SD, and never of the other sign.
        ratio = 1 + (spread / value) ** 2
        return f"{name} ~ lognormal({abs(value) / ratio**0.5:.8g}, {np.log(ratio) ** 0.5:.4g})"

    def _correlation(self) -> list[str]:
        model, varying = self.model, self.model.varying
        if not model.correlated:
            return []
        scales = (model.spreads * np.pad(self.signs, (0, len(model.shapes)), constant_values=1))[varying]
        matrix = model.between[np.ix_(varying, varying)] / np.outer(scales, scales)
        numbers = [f"{value:.8f}" for value in matrix[np.tril_indices(len(varying), -1)]]
        return [f"correlate({', '.join([*(self.names[k] for k in varying), *numbers])})"]

    def _start(self, state: int) -> str:
        model, name = self.model, self.variables[state]
        starts, sd = model.starts[state], model.nodes.sd[state]
        factors = [factor for _, term in model.entries for factor in term if factor.variable == state]
        positive = starts.min() > 0 and np.quantile(model.paths[state], 0.01) > -0.1 * sd
        if positive or any(KINDS[factor.kind].positive for factor in factors):
            logs = np.log(starts.clip(1e-3 * sd))
            median, least = np.exp(logs.mean()), 0.01 * min(sd / np.exp(logs.mean()), 1)
            return f"{name}(0) ~ lognormal({median:.8g}, {max(logs.std(), least):.4g})"
        return f"{name}(0) ~ normal({starts.mean():.8g}, {max(starts.std(), 0.01 * sd):.4g})"


def summed(parts: Sequence[tuple[int, str, str]]) -> str:
    """From each term's sign, coefficient and text."""
    text = ""
    for sign, coefficient, term in parts:
        product = coefficient + term[1:] if term == "1" or term.startswith("1/") else f"{coefficient}*{term}"
        text += (" - " if sign < 0 else " + ") + product if text else "-" * int(sign < 0) + product
    return text or "0"

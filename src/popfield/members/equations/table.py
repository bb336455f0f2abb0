"""The estimates as users read them: a table with standard errors, and the text with the estimates in it."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

from popfield.members.equations.laplace import Laplace
from popfield.members.equations.parser import statements
from popfield.members.equations.scoring import free_entries
from popfield.members.equations.syntax import written
from popfield.members.equations.theta import Theta

COLUMNS = ["estimate", "se", "lower", "upper", "spread", "shrinkage"]
_SINGULAR = (
    1e-7  # An eigenvalue of the information, scaled to a unit diagonal, that differences cannot tell from 0.
)
_VAGUE = 5.0  # A standard error of a logarithm, at which the interval spans eight orders of magnitude.
_FURTHEST = 0.5
_NUDGE = 1e-6


def covariance_of(state: Laplace) -> tuple[np.ndarray, list[np.ndarray]]:
    """The covariance of theta's estimate, and the groups of entries that the data cannot tell apart.

    It inverts the information, leaving out the directions in which there is none.
    """
    theta = state.theta
    information = np.nan_to_num(state.derivatives[1]) + np.diag(1.0 * theta.weights)
    scales = np.sqrt(np.diag(information).clip(0))
    estimated = free_entries(state.problem, theta)
    silent = scales * theta.widths < np.where(theta.part == 0, 1e-4, 1e-30)
    used = np.flatnonzero(estimated & ~silent)
    values, vectors = np.linalg.eigh(
        (information / np.outer(scales, scales).clip(1e-300))[np.ix_(used, used)]
    )
    flat, axes = values < _SINGULAR, vectors / scales[used, None]
    covariance = np.zeros_like(information)
    covariance[np.ix_(used, used)] = (axes[:, ~flat] / values[~flat]) @ axes[:, ~flat].T

    tied = np.abs(vectors[:, flat] @ vectors[:, flat].T) > 1e-4
    labels = connected_components(tied)[1]
    groups = [used[labels == label] for label in np.unique(labels[tied.any(axis=1)])]
    logarithms = np.pad(theta.system.of_kind("lognormal", "logitnormal"), (0, (theta.part > 0).sum()))
    alone = (silent & (theta.part == 0)) | (logarithms & (np.diag(covariance) > _VAGUE**2))
    return covariance, groups + [
        np.array([k]) for k in np.flatnonzero(alone) if not any(k in group for group in groups)
    ]


def doubt_of(theta: Theta, covariance: np.ndarray) -> np.ndarray:
    """A root of the covariance of the centre, for drawing from it.

    Along a ridge the normal approximation leaves the ridge, so no draw goes further than it can be trusted.
    A network's hidden weights are held, since it is linear only in the others.
    """
    system, widths = theta.system, theta.widths[theta.part == 0]
    centre = covariance[: len(widths), : len(widths)] / np.outer(widths, widths)
    hidden = np.array([any(each.is_hidden(name) for each in system.networks) for name in system.names], bool)
    if hidden.any():
        inner = centre[np.ix_(hidden, hidden)]
        centre -= centre[:, hidden] @ np.linalg.pinv(inner) @ centre[hidden]
    values, vectors = np.linalg.eigh(centre)
    return widths[:, None] * vectors * np.sqrt(values.clip(0, _FURTHEST**2))


def entry_names(theta: Theta) -> list[str]:
    system = theta.system
    return [
        *system.names,
        *(f"the spread of {name}" for name in system.names[: system.varying]),
        *(f"corr({system.names[j]}, {system.names[i]})" for i, j in zip(*system.pairs, strict=True)),
        *(
            f"{channel}.{name}"
            for channel, noise in zip(system.channels, theta.noises, strict=True)
            for name in noise.parameters
        ),
    ]


def _natural(theta: Theta) -> np.ndarray:
    """Each entry in the user's units."""
    system = theta.system
    centre = [each.value(at) for each, at in zip(system.parameters, theta.centre, strict=True)]
    spreads = theta.spreads * [each.unit for each in system.parameters[: system.varying]]
    return np.concatenate([centre, spreads, theta.correlations[system.pairs], *theta.sizes])


def parameter_table(state: Laplace, covariance: np.ndarray, unknown: list[np.ndarray]) -> pd.DataFrame:
    """Wald intervals with Student's quantiles, on the scale on which each parameter is normal."""
    theta, system, units = state.theta, state.theta.system, len(state.modes)
    estimates = _natural(theta)
    slopes = np.array(
        [_natural(theta.at(theta.vector + step)) - estimates for step in np.diag(_NUDGE * theta.widths)]
    )
    slopes /= _NUDGE * theta.widths[:, None]
    errors = np.sqrt(np.einsum("ji,jk,ki->i", slopes, covariance, slopes).clip(0))
    errors[np.concatenate([np.flatnonzero(~free_entries(state.problem, theta)), *unknown])] = np.nan

    within = stdtrit(max(len(state.expected) - (theta.part == 0).sum() + theta.weights.sum(), 1), 0.975)
    between = stdtrit(units - 1, 0.975) if units > 1 else within
    sides = np.array([-1, 1])
    limits = estimates[:, None] + within * errors[:, None] * sides
    for k, each in enumerate(system.parameters[: system.varying]):
        limits[k] = each.value(theta.vector[k] + between * errors[k] / slopes[k, k] * sides)
    pairs, noise = theta.part == 2, theta.part == 3
    stretch = 1 - estimates**2
    widths = (errors / stretch)[pairs, None]
    middles = np.atanh(estimates[pairs, None])
    ends = middles + between * widths * sides
    limits[pairs] = np.tanh(ends)
    limits[noise] = limits[noise].clip(0)

    table = pd.DataFrame(np.nan, pd.Index(entry_names(theta), name="parameter"), COLUMNS)
    table["estimate"], table["se"], table[["lower", "upper"]] = estimates, errors, limits
    if units > 1:
        informed = state.problem.totals(np.abs(state.slopes[:, : system.varying])) > 0
        own = np.sqrt(((state.modes - theta.mean) ** 2 * informed).sum(axis=0) / informed.sum(axis=0).clip(1))
        table.iloc[: system.varying, 4:] = np.column_stack(
            [estimates[theta.part == 1], (1 - own / theta.spreads).clip(0)]
        )
    return table[(theta.part != 1) & ~theta.weights]


def rewritten(theta: Theta, *, spreads: bool) -> str:
    """The text with the estimates as its guesses. Comments and layout stay."""
    system, values = theta.system, _natural(theta)
    equations, new = system.equations, {}
    for k, each in enumerate(system.parameters):
        name = written(each.name.removesuffix("(0)")) + "(0)" * each.name.endswith("(0)")
        guess = f"{min(values[k], 0.999999) if each.kind == 'logitnormal' else values[k]:.6g}"
        if each.varies:
            spread = f", {values[len(system.parameters) + k] * spreads:.4g}"
            new[equations.lines.get(each.name, -k - 1)] = f"{name} ~ {each.kind}({guess}{spread})"
        elif each.kind == "fit":
            new[equations.lines[each.name]] = f"{name} = fit({guess})"
    for group in equations.correlations:
        places = [system.names.index(name) for name in group.names]
        entries = theta.correlations[np.ix_(places, places)][np.tril_indices(len(places), -1)]
        # Drawn in a little, so that rounding leaves a correlation matrix.
        new[group.line] = (
            f"correlate({', '.join([*map(written, group.names), *(f'{0.9999 * r:.6f}' for r in entries)])})"
        )

    lines = equations.text.splitlines()
    for first, last, tokens in reversed(list(statements(equations.text))):
        if first in new:
            indent = lines[first - 1].removesuffix(lines[first - 1].lstrip())
            lines[first - 1 : last] = [indent + new[first] + lines[last - 1][tokens[-1].end :]]
    return (
        "\n".join(
            [
                *"\n".join(lines).strip("\n").rstrip().splitlines(),
                *(line for place, line in new.items() if place < 0),
            ]
        )
        + "\n"
    )

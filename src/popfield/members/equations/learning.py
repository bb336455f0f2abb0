"""The networks of a system: their scales, set from the data, and the functions that they learned."""

from dataclasses import replace

import numpy as np

from popfield.members.equations.expressions import Program, named
from popfield.members.equations.laplace import Laplace
from popfield.members.equations.network import Network
from popfield.members.equations.problem import Problem
from popfield.members.equations.solve import solve
from popfield.members.equations.starts import softened
from popfield.members.equations.theta import Theta
from popfield.members.parametric import Learned

_PERCENTILES = np.linspace(0.5, 99.5, 61)


def visited(problem: Problem, coordinates: np.ndarray, network: Network) -> list[np.ndarray]:
    """Each argument at the rows of units with these coordinates. Measurements stand for their channels."""
    system = problem.system
    unmeasured = {name: node for name, node in system.definitions.items() if name not in system.channels}
    arguments = Program.of((named(network.argument(k)) for k in range(len(network.arguments))), unmeasured)
    own = coordinates[problem.units, None]
    solved = solve(system, problem.design, own, problem.accuracy, system.program(*arguments.names))[..., 0]
    measured = dict(zip(system.channels, problem.values[problem.design.rows].T, strict=True))
    return [
        np.atleast_1d(each) for each in arguments(dict(zip(arguments.names, solved, strict=True)) | measured)
    ]


def with_constants(problem: Problem, constants: dict[str, float]) -> Problem:
    return replace(
        problem, system=replace(problem.system, constants={**problem.system.constants, **constants})
    )


def scaled(problem: Problem, coordinates: np.ndarray) -> Problem:
    """With gains at which a weight of 1 moves the curves by about as much as the data vary."""
    for network in problem.system.networks:
        arguments = visited(problem, coordinates, network)
        bias = np.array([problem.system.names.index(network.bias)])
        expected, slopes = with_constants(problem, {network.gain: 1.0}).linearised(coordinates[:, None], bias)
        change = (softened(problem, expected + 1e-9 * slopes[..., 0]) - softened(problem, expected)) / 1e-9
        variation = softened(problem, np.zeros_like(expected))
        ratios = [
            np.sqrt(np.nanmean(change[own] ** 2)) / (variation[own].std() or 1) for own in problem.channels
        ]
        ratio = np.nan_to_num(ratios).max()
        problem = with_constants(problem, network.constants(arguments, 1 / ratio if ratio else 1.0))
    return problem


def regained(state: Laplace) -> Laplace | None:
    """The same fit with a larger gain and smaller weights, if the prior holds them back; otherwise None."""
    system, vector, constants = state.problem.system, state.theta.vector.copy(), {}
    for network in system.networks:
        outer = [
            k
            for k, name in enumerate(system.names)
            if name == network.bias or name.startswith(f"{network.name} out")
        ]
        if (size := np.sqrt(np.mean(vector[outer] ** 2))) > 1.3:
            vector[outer] /= 2 * size
            constants[network.gain] = system.constants[network.gain] * 2 * size
    if not constants:
        return None
    problem = with_constants(state.problem, constants)
    return Laplace.near(problem, replace(state.theta, system=problem.system, vector=vector), state.modes)


def ranges(state: Laplace) -> np.ndarray:
    """(arguments of all networks, percentiles) of the values that the data visited."""
    coordinates = state.theta.completed(state.modes)
    found = [
        values for each in state.theta.system.networks for values in visited(state.problem, coordinates, each)
    ]
    finite = [values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1) for values in found]
    return np.reshape([np.percentile(values, _PERCENTILES) for values in finite], (-1, len(_PERCENTILES)))


def curves(theta: Theta, doubt: np.ndarray, percentiles: np.ndarray) -> list[Learned]:
    """Each network along each of its arguments, with the others at their medians."""
    system, middle, found = theta.system, len(_PERCENTILES) // 2, []
    directions = np.vstack([np.zeros(len(doubt)), doubt.T])
    known = system.values(theta.centre + 1e-4 * directions)
    for network in system.networks:
        names = [network.argument(k) for k in range(len(network.arguments))]
        labels = [
            node.name if node.op == "name" else f"argument {k}" for k, node in enumerate(network.arguments, 1)
        ]
        inner = {name: node for name, node in network.definitions().items() if name not in names}
        own, percentiles = np.split(percentiles, [len(names)])
        for name, label, at in zip(names, labels, own, strict=True):
            arguments = dict(zip(names, own[:, middle], strict=True)) | {name: at[:, None]}
            values = Program.of([named(network.name)], inner)(known | arguments)[0]
            slopes = (values[:, 1:] - values[:, :1]) / 1e-4
            half = 1.96 * np.linalg.norm(slopes - slopes[middle], axis=1)
            found.append(
                Learned(
                    f"learn({', '.join(labels)})",
                    label,
                    at,
                    values[:, 0],
                    values[:, 0] - half,
                    values[:, 0] + half,
                )
            )
    return found

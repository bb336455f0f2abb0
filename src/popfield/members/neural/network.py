"""The parts of a model, and how they start out."""

from dataclasses import dataclass
from typing import final

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from popfield.engine.layers import MLP, Linear, single
from popfield.engine.solver import Solver
from popfield.members.neural.encoder import FEATURES, HEADS, Attention, Encoder, head_inputs
from popfield.members.neural.field import Field

TOKEN_WIDTH = 16
_HEAD_LAYERS = (48, 48)
TUNED = ("filter", "joint")
AUTOENCODERS = ("autoencoder", "recurrent")


@dataclass(frozen=True)
class Architecture:
    """Everything that fixes the shape of the computation. Equal architectures share compiled code."""

    recipe: str  # paper, joint, filter, or one of AUTOENCODERS
    observed: bool
    stochastic: bool
    channels: int
    front: int  # leading states that stand for the channels, or for their principal components
    moving: int
    traits: int
    augment: int
    covariates: int
    inputs: int
    doses: int
    harmonics: int | None  # of time in the field; None for a field that does not depend on time
    summary: int  # features that the encoder gets of the whole series
    knots: int  # rows of a fixed table in time that the field adds; zero for none
    sliding: bool  # trained on windows at any offset, rather than on whole series
    field_layers: tuple[int, ...]
    field_activation: str
    decoder_layers: tuple[int, ...]
    decoder_activation: str
    substeps: int = 1
    adjoint: bool = False
    resting: tuple[int, ...] = ()  # states that stay at rest until a dose
    counted: tuple[int, ...] = ()  # channels whose noise is not normal, and is no part of their paths

    @property
    def latent(self) -> int:
        return self.moving + self.traits

    @property
    def states(self) -> int:
        return self.latent + self.augment

    @property
    def normal(self) -> np.ndarray:
        """One for each channel that is not counted."""
        return np.isin(np.arange(self.channels), self.counted, invert=True).astype(np.float32)

    @property
    def tuned(self) -> bool:
        """Whether the recipe is one of those that go beyond the paper's."""
        return self.recipe in TUNED

    @property
    def spanning(self) -> bool:
        """Whether training's steps may span several nodes, as nothing disturbs a solve between them."""
        disturbed = self.sliding or self.inputs or self.doses or (self.stochastic and self.recipe == "paper")
        plain = self.substeps == 1 and not self.adjoint
        return self.recipe in ("paper", "joint") and plain and not disturbed

    @property
    def solver(self) -> Solver:
        # Nothing holds the paper's latent states near unit scale.
        return Solver(self.substeps, self.adjoint, 1e4 if self.recipe == "paper" else Solver.bound)


@final
class Prior(eqx.Module):
    """The filter's belief before any measurement: at a series' start, and midway through one."""

    mean: Linear  # from the covariates to both means
    log_sd: Float[Array, " 2*latent"]
    shear: Float[Array, " latent*latent"]  # correlates the states at a series' start


@final
class Network(eqx.Module):
    """The learned arrays. A part that the recipe has no use for is None."""

    encoder: Encoder | None
    field: Field | None
    memory: Linear | None  # the gates of the recurrent baseline's LSTM
    decoder: MLP | Linear | None
    prior: Prior | None
    log_noise: Float[Array, " channels"] | None
    architecture: Architecture = eqx.field(static=True)

    @property
    def recipe(self) -> str:
        return self.architecture.recipe

    def decode(self, z: Float[Array, "states ..."]) -> Float[Array, "channels ..."]:
        if self.decoder is None:
            return z[: self.architecture.channels]
        first = self.decoder if isinstance(self.decoder, Linear) else self.decoder.layers[0]
        return self.decoder(z[: first.weight.shape[1]])


def build(
    a: Architecture,
    rng: np.random.Generator,
    *,
    span: float = 1.0,
    axes: np.ndarray | None = None,
    rest: np.ndarray | None = None,
) -> Network:
    """An untrained network. `axes` (channels, front) maps the leading states to the channels.

    `rest` is the standardised zero of each channel.
    """
    axes = np.eye(a.channels, a.front) if axes is None else axes
    filtered = a.recipe == "filter"
    prior = Prior(
        Linear.random(a.covariates, 2 * a.latent, rng, 0.0),
        single(np.zeros(2 * a.latent)),
        single(np.zeros(a.latent**2)),
    )
    return Network(
        encoder=None if filtered or a.observed else _encoder(a, rng, axes),
        field=None if a.recipe in AUTOENCODERS else _field(a, rng, span, rest),
        memory=Linear.random(2 * a.latent, 4 * a.latent, rng) if a.recipe == "recurrent" else None,
        decoder=_decoder(a, rng, axes),
        prior=prior if filtered else None,
        log_noise=single(np.full(a.channels, np.log(0.2))) if filtered else None,
        architecture=a,
    )


def _encoder(a: Architecture, rng: np.random.Generator, axes: np.ndarray) -> Encoder:
    if a.recipe != "joint":
        return Encoder(Attention.random(a.channels, a.latent, rng), None, None)
    width, embed = min(a.channels, TOKEN_WIDTH), None
    inputs = head_inputs(width, a.summary)
    direct = np.zeros((a.latent, inputs))
    inverse = np.linalg.pinv(axes)
    if a.channels > width:
        embed = Linear.of(np.vstack([inverse, Linear.random(a.channels, width, rng, 0.3).weight])[:width])
        inverse = np.eye(a.front, width)
    direct[: a.front, :width] = inverse
    sizes = [inputs, *_HEAD_LAYERS, a.latent]
    head = MLP.random(sizes, "swish", rng, gain=0.3, skip=Linear.of(direct))
    return Encoder(Attention.random(min(width, 2) + 1, FEATURES // HEADS, rng), embed, head)


def _field(a: Architecture, rng: np.random.Generator, span: float, rest: np.ndarray | None) -> Field:
    out = a.moving + a.augment
    inputs = a.states + a.covariates + a.inputs + (0 if a.harmonics is None else 1 + a.harmonics)
    sizes = [inputs, *a.field_layers, out]
    if a.recipe == "paper":
        net = MLP.random(sizes, a.field_activation, rng, gain=0.5)
    else:
        linear = np.zeros((out, inputs))
        # Each hidden state starts as the damped velocity of a leading one.
        for row in range(a.front, out):
            column, driven = row + a.traits * (row >= a.moving), row % a.front
            linear[row, column] = -0.3
            if row < 2 * a.front:
                linear[driven, column], linear[row, driven] = 1.0, -0.3
        net = MLP.random(sizes, a.field_activation, rng, gain=0.1, skip=Linear.of(linear))
    zeros = np.zeros(0) if rest is None else rest
    return Field(
        net=net,
        trend=single(np.zeros((a.knots, a.front, 1 + a.traits))) if a.knots else None,
        span=single(span),
        jump=Linear.random(a.doses, out, rng, 0.3) if a.doses else None,
        spread=Linear.of(np.zeros((out, a.states)), np.log(0.2)) if a.stochastic else None,
        moving=a.moving,
        traits=a.traits,
        harmonics=a.harmonics,
        rest=single(np.pad(zeros, (0, a.states - len(zeros)))) if a.resting else None,
        resting=a.resting,
    )


def _decoder(a: Architecture, rng: np.random.Generator, axes: np.ndarray) -> MLP | Linear | None:
    if a.observed:
        return None
    if a.recipe == "filter":
        return None if a.front == a.channels else Linear.of(axes)
    if a.recipe != "joint":
        return MLP.random([a.latent, *a.decoder_layers, a.channels], a.decoder_activation, rng)
    direct = Linear.of(np.pad(axes, [(0, 0), (0, a.states - a.front)]))
    return MLP.random(
        [a.states, *a.decoder_layers, a.channels], a.decoder_activation, rng, gain=0.0, skip=direct
    )

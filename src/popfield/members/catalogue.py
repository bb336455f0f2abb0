"""The list of members. A new kind needs a folder of its own, and its entries here."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from popfield.base.errors import DataError
from popfield.members.base import Candidate, Member
from popfield.members.curves.member import Curves, curves_candidates
from popfield.members.equations.candidate import equations_candidates
from popfield.members.equations.member import Written
from popfield.members.equations.simulation import simulate as simulate
from popfield.members.neural.candidate import neural_candidates
from popfield.members.neural.member import Neural
from popfield.members.schema import Scaled

# What a model file may hold.
KINDS: tuple[type[Member], ...] = (Neural, Curves, Written)

# Each recipe's candidates for the parameters and data in hand, or a DataError that says why it has none.
RECIPES: dict[str, Callable[[Mapping[str, Any], Scaled], list[Candidate]]] = {
    **{
        name: partial(neural_candidates, name)
        for name in ("filter", "joint", "paper", "autoencoder", "recurrent")
    },
    "curves": curves_candidates,
    "equations": equations_candidates,
}

# Those that "auto" tries. Of members with dynamics, the first leads unless another clearly beats it.
AUTO = ("equations", "filter", "joint", "curves")

# Recipes that are as published take no logarithm of values or times unasked.
PUBLISHED = ("paper", "autoencoder", "recurrent")


def stated(params: Mapping[str, Any]) -> bool:
    """Whether the user has stated the whole model, which then gets the values unscaled and uncleaned."""
    return params["equations"] is not None


def candidates(params: Mapping[str, Any], data: Scaled) -> tuple[list[Candidate], dict[str, str]]:
    """The members that suit the data, and why each other recipe does not."""
    found: list[Candidate] = []
    refusals: dict[str, DataError] = {}
    named = "equations" if stated(params) else params["recipe"]
    for recipe in AUTO if named == "auto" else (named,):
        try:
            found += RECIPES[recipe](params, data)
        except DataError as refusal:
            refusals[recipe] = refusal
    if refusals and not any(candidate.dynamic and candidate.leads for candidate in found):
        raise next(iter(refusals.values()))
    return found, {recipe: str(refusal) for recipe, refusal in refusals.items()}


def idle(listed: list[Candidate]) -> dict[str, str]:
    """The parameters that have no effect on any of these, each with the reason."""
    return {name: why for name, why in listed[0].unused.items() if all(name in c.unused for c in listed)}

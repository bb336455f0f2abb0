"""The search: propose terms around the current fit, refit the best proposals, and go on from the winner."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from popfield.base.errors import FitError
from popfield.members.equations.discovery.differences import spread_penalty, with_differences
from popfield.members.equations.discovery.model import Model
from popfield.members.equations.discovery.nodes import Nodes
from popfield.members.equations.discovery.proposals import (
    NO_RATE,
    Proposals,
    Rate,
    assembled,
    is_polynomial,
    rates_of,
)
from popfield.members.equations.discovery.shooting import Linearised, Reduced, descended, reduced
from popfield.members.equations.discovery.terms import Term
from popfield.members.equations.discovery.variances import LEAST_DRIFT, settled, through_runs, without_terms
from popfield.members.equations.discovery.vocabulary import Vocabulary, monomials

# In SDs, as a root mean square: a change of the paths that shows in a plot, and one that is lost in any.
_VISIBLE, _INVISIBLE = 0.005, 0.001
_EVIDENCE = 15  # About what a term has to gain, in -2 log likelihood.
_EXPLAINED = 0.5  # A rate that leaves more than this share of its channel's drift unexplained keeps no terms.
_ROUNDS, _SHARED_ROUNDS = 10, 4
_REFITTED = 3  # Rivals for each rate in each round.
_MARGIN = 10.0  # How much worse than the best a rival may look, and still be refitted.

type Scores = dict[tuple[Term, ...], float]  # Of the sets of terms that were tried in one rate.


class Outcome(NamedTuple):
    """The best model, the covariance of its constants, and the probability of each of its terms.

    Attributes:
        unexplained: For each state, the variance of its drift over that of a random walk with no terms.
        still: Whether a state keeps a level of its own in each series.
    """

    model: Model
    covariance: np.ndarray
    support: np.ndarray
    unexplained: np.ndarray
    still: np.ndarray


def searched(nodes: Nodes) -> Outcome:
    """The first search takes the data to be just precise enough to show a visible change.

    Where they are more precise, a second search goes on from it. That one counts only if it ends without
    chasing invisible detail, of which precise measurements of real things have no end. Otherwise the first
    keeps its constants too: fitted to that detail, they would no longer give the visible paths.
    """
    blur = max(_VISIBLE * (nodes.seen.sum(axis=1).mean() / _EVIDENCE) ** 0.5, _INVISIBLE)
    walks = without_terms(nodes, blur).near.model
    start = _flexible(through_runs(walks))
    search = _Search.around(start.near.model)
    *_, (now, scores) = search.rounds(start)
    if np.any(now.near.model.noise.min(axis=1) <= blur * nodes.sd):
        precise = settled(reduced(replace(now.near.model, blur=_INVISIBLE)) or now, 12)
        now, scores = search.finer(precise) or (now, scores)
    unexplained = np.minimum(now.near.model.drift / walks.drift, 1) ** 2
    now = descended(_without_rates(now, unexplained > _EXPLAINED), 10, tolerance=0.01)
    model = now.near.model
    support = [_probability(term, scores[state]) for state, term in model.entries]
    noise = np.median(walks.noise, axis=1)
    still = (walks.drift * nodes.gap**0.5 < 0.2 * noise) & (noise < 0.7 * nodes.sd)
    return Outcome(model, np.linalg.inv(now.information), np.array(support), unexplained, still)


def _without_rates(now: Reduced, dropped: np.ndarray) -> Reduced:
    model = now.near.model
    rates = [NO_RATE if drop else rate for rate, drop in zip(rates_of(model), dropped, strict=True)]
    fewer = assembled(model, rates)
    return now if fewer.entries == model.entries else settled(Reduced(Linearised(fewer)), 8)


def _probability(term: Term, scores: Scores) -> float:
    """The share of the posterior, over the sets that were tried, of those that hold the term."""
    values = np.array(list(scores.values()))
    return min(float(softmax(-values / 2) @ [term in terms for terms in scores]), 1.0)


def _flexible(walks: Model) -> Reduced:
    """A full polynomial for every rate. It is no answer, but its paths are close to the true ones."""
    means, count = walks.variables.mean(axis=1), walks.nodes.seen.sum(axis=1).min()
    terms = monomials(len(means), 0) + monomials(len(means), 1, means)
    for degree in (2, 3) if len(means) <= 3 else (2,):
        more = terms + monomials(len(means), degree, means)
        terms = more if 5 * len(more) <= count else terms
    entries = tuple((state, term) for state in range(len(walks.paths)) for term in terms)
    if not (start := reduced(walks.with_terms(entries, np.zeros(len(entries))))):
        raise FitError("The search for equations overflowed. Give the values in larger units.")
    return settled(start, 8)


@dataclass(frozen=True)
class _Search:
    vocabulary: Vocabulary

    @classmethod
    def around(cls, model: Model) -> Self:
        noise = np.pad(np.median(model.noise, axis=1), (0, len(model.nodes.inputs)))
        return cls(Vocabulary.of(model.variables, noise, model.nodes.seen.sum()))

    def penalty(self, model: Model) -> float:
        terms = [term for _, term in model.entries]
        each = (self.vocabulary.penalty(term, terms[:k]) for k, term in enumerate(terms))
        return sum(each) + spread_penalty(model, model.between)

    def score(self, fit: Reduced) -> float:
        return fit.cost + self.penalty(fit.near.model)

    def refitted(self, best: Reduced, rates: list[Rate]) -> Reduced | None:
        """These rates, from the paths of `best`, for as long as they might beat it."""
        origin = best.near.model
        model = assembled(origin, rates)
        if model.entries == origin.entries:
            return best
        if not (start := reduced(model)):
            return None
        if len(origin.varying):
            start = with_differences(start)
        found = descended(start, 12, goal=self.score(best) - self.penalty(start.near.model) + _MARGIN)
        return found

    def improved(self, best: Reduced) -> tuple[Reduced, list[Scores]]:
        """The best fit at the same variances, and the scores of each rate's rivals."""
        proposals = Proposals(best, self.vocabulary)
        rivals = proposals.sweep()
        if len(rivals) > 1 and not np.isfinite(self.score(best)):
            rivals = proposals.sweep()
        best = min(self.refitted(best, [ranked[0] for ranked in rivals]) or best, best, key=self.score)
        if not np.isfinite(self.score(best)):
            none = best.near.model.with_terms((), np.zeros(0))
            best = descended(reduced(none) or best, 2)
        scores = []
        for state, ranked in enumerate(rivals):
            close = [rate for rate in ranked[:_REFITTED] if rate.cost < ranked[0].cost + _MARGIN]
            plain = [rate for rate in ranked if all(map(is_polynomial, rate.terms))][:1]
            exact = {rates_of(best.near.model)[state].terms: self.score(best)}
            for rate in (rate for rate in [*close, *plain] if rate.terms not in exact):
                rates = rates_of(best.near.model)
                rates[state] = rate
                found = self.refitted(best, rates)
                exact[rate.terms] = self.score(found) if found else np.inf
                best = min(best, found or best, key=self.score)
            rough = {rate.terms: rate.cost for rate in ranked}
            level = rough.get(rates_of(best.near.model)[state].terms, ranked[0].cost)
            scores.append(
                {terms: self.score(best) + max(cost - level, 0) for terms, cost in rough.items()} | exact
            )
        return best, scores

    def rounds(self, now: Reduced) -> Iterator[tuple[Reduced, list[Scores]]]:
        """Rounds of proposals, until one comes back to a model that it has been at.

        Constants begin to differ between series only once shared terms explain no more. A constant for each
        series can stand in for a missing term, which would then never be found.
        """
        visited = set()
        for turn in range(_ROUNDS):
            visited.add(now.near.model.form)
            best, scores = self.improved(now)
            now = now if best is now else settled(best, 8)
            stuck = now.near.model.form in visited or turn >= _SHARED_ROUNDS - 1
            if (stuck or len(now.near.model.varying)) and (mixed := with_differences(now)) is not now:
                now = settled(mixed, 8)
            yield now, scores
            if now.near.model.form in visited:
                break

    def finer(self, now: Reduced) -> tuple[Reduced, list[Scores]] | None:
        """The last of `rounds`, unless one of them takes an invisible term."""
        for found in self.rounds(now):
            if not _all_visible(found[0]):
                return None
        return found


def _all_visible(now: Reduced) -> bool:
    """Whether no term can be replaced by the others so well that the simulated paths stay the same."""
    model, nodes = now.near.model, now.near.model.nodes
    noise, drift = np.outer(nodes.sd, np.ones(len(nodes.series))), LEAST_DRIFT * nodes.sd / nodes.gap**0.5
    if not (seen := reduced(replace(model, noise=noise, drift=drift))):
        return False
    squares = (model.constants**2 + model.spreads**2) / np.linalg.inv(seen.information).diagonal()
    least = _INVISIBLE**2 * nodes.seen.sum(axis=1).mean()
    return bool(np.all(squares[: len(model.entries)] > least))

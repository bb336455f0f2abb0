"""Other sets of terms, ranked on the quadratic cost around one fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lapack, solve_triangular

from popfield.members.equations.discovery.model import Entry, Model
from popfield.members.equations.discovery.shooting import Reduced
from popfield.members.equations.discovery.subsets import Candidates, Subset, best_subsets
from popfield.members.equations.discovery.terms import Term
from popfield.members.equations.discovery.vocabulary import Vocabulary


class Rate(NamedTuple):
    """One state's terms with their log shapes and coefficients; and a cost to compare with its rivals'."""

    cost: float
    terms: tuple[Term, ...]
    shapes: tuple[float, ...]
    coefficients: tuple[float, ...]


NO_RATE = Rate(0.0, (), (), ())


def is_polynomial(term: Term) -> bool:
    return all(factor.kind == "power" for factor in term)


def _spanning(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows that span `columns`, and each column's coordinates. They are few, as terms overlap."""
    sizes = np.linalg.norm(columns, axis=1).clip(1e-300)
    unit = columns / sizes[:, None]
    factor, order, rank, _ = lapack.dpstrf(unit @ unit.T, tol=1e-10, lower=True)
    factor = np.tril(factor[:, :rank])
    basis = solve_triangular(factor[:rank], unit[order[:rank] - 1], lower=True, check_finite=False)
    return basis, factor[np.argsort(order)] * sizes[:, None]


class Proposals:
    """Searches each rate in turn, while the others keep their terms but not their coefficients."""

    def __init__(self, now: Reduced, vocabulary: Vocabulary) -> None:
        near, self.model, self.vocabulary, words = now.near, now.near.model, vocabulary, vocabulary.words
        model, size = self.model, len(self.model.paths)
        fitted = [(model.entries[k][1], float(model.constants[place])) for k, place in model.shapes.items()]
        self.tried = [
            (word.term, shape)
            for word in words
            for shape in [*(word.shapes or [0.0]), *(shape for term, shape in fitted if term == word.term)]
        ]
        by_term = {word.term: k for k, word in enumerate(words)}
        self.words = np.array([by_term[term] for term, _ in self.tried])
        self.reach = np.array([0.7 * np.diff(word.shapes or [0, 0])[0] for word in words])[self.words]
        shaped = np.flatnonzero(self.reach)
        plain = np.array([near.integral(*each) for each in self.tried])
        slopes = np.array([near.shape_slope(*self.tried[k]) for k in shaped])
        # A shape also changes its term's size. That part of its slope is left to the coefficient.
        self.growth = np.zeros(len(plain))
        self.growth[shaped] = np.vecdot(slopes, plain[shaped]) / np.vecdot(plain, plain)[shaped]
        slopes -= self.growth[shaped, None] * plain[shaped]
        columns = np.nan_to_num(np.vstack([plain, slopes]), posinf=0, neginf=0)
        basis, coordinates = _spanning(columns)
        places = np.concatenate([np.arange(len(plain)), len(plain) + shaped])
        self.coordinates = np.zeros((2 * len(plain), len(basis)))
        self.coordinates[places] = coordinates
        self.priors = np.ones((size, 2 * len(plain)))
        self.priors[:, places] = np.outer(model.nodes.sd**-2, near.prior(columns, 0) * model.nodes.sd[0] ** 2)

        # In the coefficients of the basis for each state, which take the place of the model's own.
        quadratic, count, terms = Reduced(near, basis).quadratic, len(model.constants), len(model.entries)
        self.gram = quadratic.gram[count:, count:]
        self.pull = quadratic.pull[count:] + quadratic.gram[count:, :terms] @ model.constants[:terms]
        # To begin with, each rate has the model's own terms.
        self.terms = [rate.terms for rate in rates_of(model)]
        self.spans = [near.columns[model.states == state] @ basis.T for state in range(size)]
        self.ridges = [near.prior(near.columns[model.states == state], state) for state in range(size)]

    def _candidates(self, state: int) -> Candidates:
        rank = self.coordinates.shape[1]
        others = block_diag(*(span[:0] if k == state else span for k, span in enumerate(self.spans)))
        ridge = np.concatenate([each[:0] if k == state else each for k, each in enumerate(self.ridges)])
        own, cross = slice(state * rank, (state + 1) * rank), others @ self.gram
        inner = cross @ others.T
        penalty = ridge + 1e-10 * inner.diagonal()
        penalised = inner + np.diag(penalty)
        absorbed = np.linalg.solve(penalised, cross[:, own])
        values, vectors = np.linalg.eigh(self.gram[own, own] - cross[:, own].T @ absorbed)
        root = self.coordinates @ (vectors * values.clip(0) ** 0.5)
        gram, pull = root @ root.T, self.pull[own] - others @ self.pull @ absorbed
        gram += np.diag(self.priors[state] + 1e-11 * gram.diagonal() + 1e-300)
        elsewhere = {term for k, terms in enumerate(self.terms) if k != state for term in terms}
        penalties = np.array([self.vocabulary.penalty(term, elsewhere) for term, _ in self.tried])
        return Candidates(gram, self.coordinates @ pull, penalties, self.words, self.reach)

    def rivals(self, state: int) -> list[Rate]:
        """For this state's rate, from the best on. The best then stands while other rates are searched."""
        candidates, model = self._candidates(state), self.model
        plain = np.array([is_polynomial(term) for term, _ in self.tried])
        found = best_subsets(candidates, [], plain)
        seeds, rate = [each.picks for each in found[:50]], rates_of(model)[state]
        own = list(zip(rate.terms, rate.shapes, strict=True))
        if all(each in self.tried for each in own):
            seeds.append(tuple(sorted(map(self.tried.index, own))))
        found = best_subsets(candidates, seeds, np.ones_like(plain))
        picks = np.array(found[0].picks, int)
        reaching = self.reach[picks] > 0
        extra = len(self.tried) + picks[reaching]
        columns = np.concatenate([picks, extra])
        self.spans[state], self.ridges[state] = self.coordinates[columns], self.priors[state, columns]
        self.terms[state] = self._rate(found[0]).terms
        return [self._rate(each) for each in found[:200]]

    def _rate(self, subset: Subset) -> Rate:
        terms = tuple(self.tried[k][0] for k in subset.picks)
        shapes = np.array([self.tried[k][1] for k in subset.picks]) + subset.values[:, 1]
        growth = self.growth[list(subset.picks)]
        exponents = -growth * subset.values[:, 1]
        coefficients = subset.values[:, 0] * np.exp(exponents)
        return Rate(subset.cost, terms, tuple(shapes.tolist()), tuple(coefficients.tolist()))

    def sweep(self) -> list[list[Rate]]:
        """Each state's rivals."""
        return [self.rivals(state) for state in range(len(self.spans))]


def rates_of(model: Model) -> list[Rate]:
    found = []
    for state in range(len(model.paths)):
        own = [k for k, (each, _) in enumerate(model.entries) if each == state]
        shapes = tuple(float(model.constants[model.shapes[k]]) if k in model.shapes else 0.0 for k in own)
        found.append(Rate(0.0, tuple(model.entries[k][1] for k in own), shapes, tuple(model.constants[own])))
    return found


def assembled(model: Model, rates: list[Rate]) -> Model:
    """`model` with these rates. The constants that it keeps go on differing between series, if they did."""
    entries: tuple[Entry, ...] = tuple(
        (state, term) for state, rate in enumerate(rates) for term in rate.terms
    )
    new = model.with_terms(entries, np.array([value for rate in rates for value in rate.coefficients]))
    shapes = [shape for rate in rates for shape in rate.shapes]
    new = model.with_terms(entries, np.concatenate([new.constants, [shapes[k] for k in new.shapes]]))
    places = {}
    for k in model.varying:
        if (entry := model.entries[model.owners[k]]) in entries:
            places[k] = entries.index(entry) if k < len(model.entries) else new.shapes[entries.index(entry)]
    was, now = list(places), list(places.values())
    between, own = new.between.copy(), new.own.copy()
    between[np.ix_(now, now)], own[now] = model.between[np.ix_(was, was)], model.own[was]
    return replace(new, between=between, own=own)

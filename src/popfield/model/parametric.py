"""What a model says of its equations: those that it was given, or else the library's best law."""

from abc import ABC, abstractmethod

import pandas as pd

from popfield.base.errors import DataError
from popfield.members.parametric import FoundTerm, Parametric
from popfield.model.fitted import Fitted
from popfield.population import Population


class NoEquations(DataError, AttributeError):
    """So that `getattr(model, "parameters_", None)` works."""


class WithEquations(ABC):
    @property
    @abstractmethod
    def _state(self) -> Fitted: ...

    @abstractmethod
    def _prepare(self, data: Population) -> Population: ...

    @property
    def law_(self) -> Parametric:
        """The fitted equations, with their `account` of the fit and what their diagnostics need."""
        if (law := self._state.parametric) is None:
            raise NoEquations(
                "This model has no equations, as none were given and no law of the library was fitted. "
                "Write some, or name a law, with equations=."
            )
        return law

    @property
    def parameters_(self) -> pd.DataFrame:
        """By name, in the user's units: `estimate` (the median, if it differs between subjects), its `se`,
        the `lower` and `upper` ends of its 95% interval, its `spread` between subjects, and `shrinkage`.
        """
        return self.law_.parameters

    @property
    def log_likelihood_(self) -> float:
        """With individual parameters integrated out, and all constants included."""
        return self.law_.account.log_likelihood

    @property
    def equations_(self) -> str:
        """The text with the estimates as its guesses. It can be edited and passed back."""
        return self.law_.account.equations

    @property
    def terms_(self) -> pd.DataFrame:
        """After `equations="discover"`, a row for each term: its `state`, the `term`, its coefficient's
        `estimate` and `se`, its `support`, the coefficient's name as a `parameter`, and which of its
        constants `differs` between series.
        """
        if (found := self.law_.account.discovery) is None:
            raise NoEquations(
                'Only equations="discover" gives terms. Those of other equations are in parameters_.'
            )
        return pd.DataFrame(found.terms, columns=FoundTerm._fields)

    def individuals(self, data: Population) -> pd.DataFrame:
        """Each subject's most probable parameters, given its values, indexed by subject."""
        return self.law_.individuals(self._prepare(data))

"""What the field models and the autoencoders share: fitting, and learned attributes."""

from html import escape
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from popfield.base.parameters import Parameters, check
from popfield.base.progress import Progress, silent
from popfield.members.base import Choice
from popfield.members.counts import Counts
from popfield.model.fitted import Fitted
from popfield.population import Population
lazy from popfield.jobs.parallel import Where
lazy from popfield.model import fitting


class Estimator(Parameters, BaseEstimator):
    def fit(
        self, data: Population, y: Any = None, *, progress: Progress | None = None, executor: Where = None
    ) -> Self:
        """Learn from `data`, calling `progress(stage, done, total)` along the way. `y` is not used.

        Members and folds train on the local cores, or with the same result on `executor`: a Dask client, a
        scheduler's address, or a `concurrent.futures.Executor`.

        Ctrl-C ends training early, keeps the best model so far, and sets `interrupted_`.
        """
        check(self.get_params())
        self._fitted = fitting.fit(data, self._settings(), progress or silent, executor)
        return self

    def latent_paths(self, data: Population) -> Population:
        """The inferred states at each row, with `state_names_` as channels."""
        fitted, data = self._state, self._prepare(data)
        states = np.empty((len(data.values), len(self.state_names_)))
        for _, rows, part in fitted.blocks(data):
            states[rows] = fitted.lead.states(part)
        return data.with_values(states, self.state_names_)

    @property
    def recipe_(self) -> str:
        """The lead's recipe."""
        return self._state.lead.recipe

    @property
    def members_(self) -> pd.DataFrame:
        """Each member that was tried: its held-out `error` in SDs and its `weight`, within the training times
        and past them; whether it is the `lead`; and a `note` if it was dropped, failed or was left out.
        """
        return pd.DataFrame(self._state.members).set_index("member")

    @property
    def choices_(self) -> list[Choice]:
        """What each "auto" became, and why."""
        return list(self._state.choices)

    @property
    def notes_(self) -> list[str]:
        """What training left out, such as wild values and dead sensors, and any doubts about equations."""
        law = self._state.lead.parametric
        return [*self._state.notes, *(law.account.notes + law.account.doubts if law else ())]

    @property
    def history_(self) -> pd.DataFrame:
        """The lead's training loss and held-out error, in SDs, by step."""
        return pd.DataFrame(self._state.history, columns=["step", "loss", "held_out"]).astype({"step": int})

    @property
    def interrupted_(self) -> bool:
        """Whether Ctrl-C ended training."""
        return self._state.interrupted

    @property
    def channels_(self) -> tuple[str, ...]:
        return self._state.schema.channels

    @property
    def units_(self) -> dict[str, str]:
        return dict(self._state.schema.units)

    @property
    def time_name_(self) -> str:
        return self._state.schema.time_name

    @property
    def time_unit_(self) -> str:
        return self._state.schema.time_unit

    @property
    def time_range_(self) -> tuple[float, float]:
        """The first and last training times."""
        return self._state.schema.timing.start, self._state.schema.timing.end

    @property
    def reading_(self) -> dict[str, Any]:
        """The keywords with which `pf.read` reads a file laid out like the training data."""
        return dict(self._state.schema.reading)

    @property
    def state_names_(self) -> tuple[str, ...]:
        """The moving states, then the traits, then the augmented states."""
        return sum(self._state.lead.names, ())

    @property
    def trait_names_(self) -> tuple[str, ...]:
        return self._state.lead.names.traits

    @property
    def latent_dim_(self) -> int:
        """The size of a code: the moving states and the traits."""
        return len(self._state.lead.names.moving) + len(self.trait_names_)

    @property
    def noise_(self) -> dict[str, float]:
        """Each channel's measurement SD; for counts or a log scale, at its typical value."""
        scaling = self._state.schema.scaling
        high, usual, low = scaling.backward(np.outer([1, 0, -1], self._state.lead.noise))
        sd, counts, extra = (high - low) / 2, self._state.schema.counts, self._state.blend.overdispersion
        if counts is not None and extra is not None:
            on = scaling.active[self._state.schema.counted]
            expected = usual[on] * (counts.exposure or 1)
            sd[on] = (expected + extra[self._state.schema.counted] * expected**2) ** 0.5
        return dict(zip(self.channels_, map(float, sd), strict=True))

    @property
    def counts_(self) -> Counts | None:
        """None unless some channels are counts. Then its mask `counted` says which."""
        return self._state.schema.counts

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _repr_html_(self) -> str:
        table = (
            self.members_.to_html(na_rep="") + pd.DataFrame(self.choices_).to_html(index=False)
            if self.__sklearn_is_fitted__()
            else "Not fitted."
        )
        return f"<p><code>{escape(repr(self))}</code></p>{table}"

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    @property
    def _state(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _settings(self) -> dict[str, Any]:
        return {name: v.item() if isinstance(v, np.generic) else v for name, v in self.get_params().items()}

    def _prepare(self, data: Population) -> Population:
        schema = self._state.schema
        return schema.screen(schema.conform(data))[0]


def idle_parameters(model: Estimator, data: Population) -> dict[str, str]:
    """The parameters that would have no effect on `model.fit(data)`, each with the reason."""
    return fitting.idle_parameters(data, model._settings())

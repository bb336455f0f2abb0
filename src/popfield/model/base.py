"""What the field models and the autoencoders share: fitting, and learned attributes."""

from html import escape
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from popfield.base.parameters import Parameters, check
from popfield.base.progress import Progress, silent
from popfield.model.design import Choice
from popfield.model.fitted import Fitted
from popfield.population import Population
lazy from popfield.model import fitting


class Estimator(Parameters, BaseEstimator):
    def fit(self, data: Population, *, progress: Progress | None = None) -> Self:
        """Learn from `data`. `progress(stage, done, total)` is called along the way.

        Ctrl-C ends training early, keeps the best model so far, and sets `interrupted_`.
        """
        check(self.get_params())
        self._fitted = fitting.fit(data, self._settings(), progress or silent)
        return self

    def latent_paths(self, data: Population) -> Population:
        """The inferred states at each row, with `state_names_` as channels."""
        fitted, data = self._state, self._prepare(data)
        states = np.empty((len(data.values), fitted.architecture.states))
        for _, rows, nodes in fitted.blocks(data):
            states[rows] = fitted.to_user(fitted.runner.infer(nodes).states[nodes.rows])
        return data.with_values(states, fitted.state_names)

    @property
    def recipe_(self) -> str:
        """The recipe that was used."""
        return self._state.architecture.recipe

    @property
    def choices_(self) -> list[Choice]:
        """What each "auto" became, and why."""
        return list(self._state.choices)

    @property
    def notes_(self) -> list[str]:
        """What training left out: wild values, dead sensors, constant channels."""
        return list(self._state.notes)

    @property
    def history_(self) -> pd.DataFrame:
        """The training loss and the held-out error, in SDs, by step."""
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
    def reading_(self) -> dict[str, Any]:
        """The keywords with which `pf.read` reads a file laid out like the training data."""
        return dict(self._state.schema.reading)

    @property
    def state_names_(self) -> tuple[str, ...]:
        """The moving states, then the traits, then the augmented states."""
        return self._state.state_names

    @property
    def trait_names_(self) -> tuple[str, ...]:
        return self.state_names_[self._state.architecture.moving : self.latent_dim_]

    @property
    def latent_dim_(self) -> int:
        """The size of a code: the moving states and the traits."""
        return self._state.architecture.latent

    @property
    def noise_(self) -> dict[str, float]:
        """Each channel's measurement SD; for one on a log scale, at its typical value."""
        scaling = self._state.schema.scaling
        high, low = scaling.backward(np.outer([1, -1], self._state.summary.noise), floored=False)
        return dict(zip(self.channels_, map(float, (high - low) / 2), strict=True))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _repr_html_(self) -> str:
        table = (
            pd.DataFrame(self.choices_).to_html(index=False)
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

"""The paper's two baselines, which have no field."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.model.base import Estimator
from popfield.population import Population


@dataclass(kw_only=True, eq=False, repr=False)
class Autoencoder(Estimator):
    """The paper's AE: its encoder and decoder, trained end to end. `recurrent` puts an LSTM between (HRNN).

    It takes the parameters of `PopulationModel`, and refuses those of the field.
    It keeps a latent value at every point, where a field model keeps only a start.
    """

    recurrent: bool = False

    def reconstruct(self, data: Population) -> Population:
        """The data, encoded and decoded."""
        fitted, data = self._state, self._prepare(data)
        values = np.empty(data.values.shape)
        for _, rows, part in fitted.blocks(data):
            values[rows] = fitted.schema.scaling.backward(fitted.lead.solve(part, np.empty((len(part), 0))))
        return data.with_values(values)

    def _settings(self) -> dict[str, Any]:
        if self.space != "latent":
            raise DataError("An autoencoder has no observed-space form. Use space='latent'.")
        if self.recipe not in ("auto", "paper"):
            raise DataError(
                f"An autoencoder is the paper's, so recipe cannot be {self.recipe!r}. Leave it out."
            )
        recipe = "recurrent" if self.recurrent else "autoencoder"
        return super()._settings() | {"recipe": recipe}

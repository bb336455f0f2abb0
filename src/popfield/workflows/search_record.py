"""A search on disk: one JSON file, replaced whole after every trial."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.base.files import write_atomically
from popfield.population import Population
from popfield.workflows.output import to_json

FORMAT = 2


@dataclass(frozen=True)
class Trial:
    """One set of hyperparameters with its validation RMSE in each fold, or the reason that it failed."""

    number: int
    params: dict[str, Any]
    errors: list[float]
    seconds: float
    failure: str = ""

    @property
    def rmse(self) -> float:
        return np.nan if self.failure else float(np.mean(self.errors))


@dataclass
class Record:
    """The finished trials, and the `terms` under which their scores can be compared.

    `screened` is whether the folds leave out wild values and the subjects that training cannot spare.
    A search keeps the folds that it began with.
    """

    terms: dict[str, Any]
    path: Path | None = None
    trials: dict[int, Trial] = field(default_factory=dict)
    screened: bool = True

    def resume(self) -> None:
        """Take up the stored trials, if there are any, provided that they ran under the same terms."""
        if self.path is None or not self.path.exists():
            return
        try:
            stored = json.loads(self.path.read_bytes())
            newer = stored["format"] > FORMAT
            terms = {} if newer else dict(stored["terms"])
            trials = [] if newer else [Trial(**trial) for trial in stored["trials"]]
            screened = stored["format"] == FORMAT and bool(stored["screened"])  # format 1 had no screening
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{self.path} is damaged, or is not a search. Choose another output.") from error
        if newer:
            raise DataError(
                f"{self.path} has search format {stored['format']}, and this popfield reads up to {FORMAT}. "
                "Upgrade popfield, or choose another output."
            )
        for name, value in json.loads(to_json(self.terms)).items():
            if terms.get(name) != value:
                was = "on other data" if name == "data" else f"with {name} {terms.get(name)}, not {value}"
                raise DataError(
                    f"The search in {self.path.parent} was started {was}, so it cannot be resumed. "
                    "Run it as before, choose another output, or start afresh with `overwrite=True`."
                )
        self.trials = {trial.number: trial for trial in trials}
        self.screened = screened

    def add(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        if self.path is not None:
            trials = [asdict(self.trials[number]) for number in sorted(self.trials)]
            content = {"format": FORMAT, "terms": self.terms, "screened": self.screened, "trials": trials}
            write_atomically(self.path, to_json(content))


def fingerprint(data: Population) -> str:
    """A checksum of everything that a fit or a fold depends on. File names and labels are not among it."""
    digest = hashlib.sha256()
    events = () if data.dosing.plain else vars(data.dosing).values()
    for array in (data.values, data.row_times, data.offsets, data.inputs, data.doses, *events):
        digest.update(np.where(np.isnan(array), np.nan, array).astype("<f8", copy=False).tobytes())
    names = [data.channels, data.input_names, data.dose_names, data.subjects, data.covariates.to_dict("list")]
    digest.update(to_json(names).encode())
    return digest.hexdigest()

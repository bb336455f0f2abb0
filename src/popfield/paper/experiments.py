"""The data of each experiment (appendix B), split 60 to 40 by subject."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.base.progress import Progress
from popfield.datasets.lines import lines
from popfield.datasets.mitdb import fetch_mitdb
from popfield.model import PRESETS
from popfield.population import Population
from popfield.readers import ecg_windows, fmri_settings
from popfield.workflows.compare import describe_split
from popfield.workflows.compare_fits import MODELS

MEANS = (0.1, 0.2, 0.5, 1.0, 2.0)
VARIANCES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
DIRECTIONS = {"x": "x", "y": "y", "z": "z", "time": "temporal"}  # the readers' names, and the paper's


@dataclass(frozen=True)
class Setting:
    """One population, the paper recipe's hyperparameters for it, and its place in the synthetic grid."""

    train: Population
    test: Population
    params: Mapping[str, Any] = field(default_factory=dict)
    cell: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Population, **fields: Any) -> Setting:
        # One split serves every seed, so that a search on its training side never meets a test subject.
        return cls(*data.split(test=0.4, seed=0), **fields)


@dataclass(frozen=True)
class Experiment:
    """Settings and the models to fit to each. `central` is the one that stands for all of a grid."""

    settings: dict[str, Setting]
    notes: list[str]
    models: tuple[str, ...] = MODELS
    central: str | None = None


def synthetic(quick: bool) -> Experiment:
    """Appendix B.1: 10,000 lines for each mean and variance of the steps."""
    cells = product(MEANS[::2], VARIANCES[::3]) if quick else product(MEANS, VARIANCES)
    settings = {
        f"mean {mean:g}, variance {variance:g}": Setting.of(
            lines(mean=mean, variance=variance, seed=seed), cell={"mean": mean, "variance": variance}
        )
        for seed, (mean, variance) in enumerate(cells)
    }
    note = f"{len(settings)} populations of 10,000 lines: 6,000 to train on and 4,000 to score on."
    return Experiment(settings, [note], ("ODE(x)", "ODE(z)"), "mean 0.5, variance 0.1")


def ecg(folder: Path | None, progress: Progress | None) -> Experiment:
    """Appendix B.3: windows of 500 samples, max-pooled to 10 points."""
    headers = _collections(folder or fetch_mitdb(progress=progress), ("*.hea",), "WFDB records")[0]
    data = ecg_windows(headers)
    notes = [f"{len(data):,} windows from the {len(headers)} records in {headers[0].parent}."]
    if {"201", "202"} <= set(data.subjects):
        data = replace(data, subjects=np.where(data.subjects == "202", "201", data.subjects))
        notes.append("Records 201 and 202 count as one subject, as they are in MIT-BIH.")
    setting = Setting.of(data)
    return Experiment({"ecg": setting}, [*notes, describe_split(setting.train, setting.test)])


def fmri(folder: Path | None, radius: int) -> Experiment:
    """Appendix B.2: each direction's lines, from the first collection of files that is long enough in it."""
    if folder is None:
        raise DataError("fmri needs --data DIR, a folder with one 4-D NIfTI file per subject.")
    settings: dict[str, Setting] = {}
    notes: dict[str, str] = {}
    for files in _collections(folder, ("*.nii", "*.nii.gz"), "NIfTI files"):
        try:
            found, skipped = fmri_settings(files, radius=radius)
        except DataError as error:
            found, skipped = {}, dict.fromkeys(DIRECTIONS, str(error))
        for direction, name in DIRECTIONS.items():
            if direction in found and name not in settings:
                settings[name] = setting = Setting.of(found[direction], params=PRESETS[name])
                notes[name] = (
                    f"The {name} lines come from the {len(files)} files in {files[0].parent}, each taken as "
                    f"a subject. {describe_split(setting.train, setting.test)}"
                )
            elif name not in notes:
                notes[name] = f"The {name} lines were skipped. {skipped[direction]}"
        if len(settings) == len(DIRECTIONS):
            break
    if not settings:
        raise DataError(f"No lines could be taken from {folder}. {notes['temporal']}")
    return Experiment({name: settings[name] for name in notes if name in settings}, list(notes.values()))


def _collections(folder: Path, patterns: tuple[str, ...], kind: str) -> list[list[Path]]:
    """The files in `folder`; if it has none, those of each folder below it, the fullest first."""
    files = sorted(path for pattern in patterns for path in folder.rglob(pattern))
    homes = [folder] if any(path.parent == folder for path in files) else sorted({p.parent for p in files})
    groups = [[path for path in files if path.parent == home] for home in homes]
    if not (usable := sorted((group for group in groups if len(group) > 1), key=len, reverse=True)):
        raise DataError(
            f"{folder} has no folder with two or more {kind} ({', '.join(patterns)}). "
            "Give --data a folder with one for each subject."
        )
    return usable

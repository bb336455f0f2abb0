"""4-D NIfTI images: a series for each voxel, or the paper's lines through a central spiral."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.base.extras import require
from popfield.base.limits import DEFLATE_RATIO, check_size
from popfield.base.reading import READING, Reading
from popfield.population import Population, cutting
from popfield.readers import sources
from popfield.readers.sources import Paths, Source

OPTIONS = {"mask", "lines", "radius", "step"}
LINE_VOXELS, LINE_VOLUMES, RADIUS = 8, 10, 4
_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_SPECTRAL = {"hz": "Hz", "ppm": "ppm", "rads": "rad/s"}
_KIND = "a NIfTI image"


def spiral(radius: int) -> np.ndarray:
    """The (n, 2) steps from a centre to each voxel within `radius` of it, turning outward ring by ring."""
    steps = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    steps = steps[:, np.hypot(*steps) <= radius]
    angles = np.arctan2(steps[1], steps[0]) % (2 * np.pi)
    return steps[:, np.lexsort((angles, np.abs(steps).max(axis=0)))].T


def _open(path: Path) -> Any:
    """The image, with only its header read."""
    nibabel = require("nibabel", "nifti", "Reading NIfTI")
    with sources.opening(_KIND):
        image = nibabel.load(path, keep_file_open=True, mmap=False)
        check_size(math.prod(image.shape[:3]), "values", "One volume, by its header")
        room = path.stat().st_size * (DEFLATE_RATIO if path.suffix.lower() == ".gz" else 1)
        if math.prod(image.shape) * image.get_data_dtype().itemsize > room:
            raise ValueError(f"its header claims a shape of {image.shape}, which the file is too small for")
        if image.get_data_dtype().kind not in "iuf":
            raise ValueError("its voxels are not real numbers")
    return image


def _mask(path: str | None, image: Any) -> np.ndarray:
    if path is None:
        return np.ones(image.shape[:3], bool)
    mask = _open(Path(path).expanduser())
    if mask.shape[:3] != image.shape[:3] or math.prod(mask.shape[3:]) != 1:
        raise DataError(
            f"The `mask` has shape {mask.shape}, and a volume {image.shape[:3]}. Resample the mask."
        )
    if not np.allclose(mask.affine, image.affine, atol=0.1 * min(image.header.get_zooms()[:3])):
        raise DataError(
            "The `mask` lies otherwise in space than the image: their affines differ. Resample it."
        )
    with sources.opening(_KIND):
        return np.nan_to_num(np.asarray(mask.dataobj)).reshape(image.shape[:3]) != 0


def _spiral_voxels(shape: tuple[int, ...], direction: str, radius: int) -> np.ndarray:
    """(lines, voxels in a line, 3). For time, a "line" is one voxel of the spirals of the central slices."""
    axis = 2 if direction == "time" else "xyz".index(direction)
    across = np.delete(shape, axis)
    plane = spiral(min(radius, int(across.max()))) + across // 2
    plane = plane[((plane >= 0) & (plane < across)).all(axis=1)]
    middle = shape[axis] // 2
    if direction == "time":
        along = np.arange(max(middle - radius, 0), min(middle + radius + 1, shape[axis]))
    elif shape[axis] < LINE_VOXELS:
        raise cutting.NothingLeft(
            f"A line takes {LINE_VOXELS} voxels, and along {direction} there are {shape[axis]}."
        )
    else:
        along = middle - LINE_VOXELS // 2 + np.arange(LINE_VOXELS)
    voxels = np.stack([np.insert(plane, axis, place, axis=1) for place in along], axis=1)
    return voxels.reshape(-1, 1, 3) if direction == "time" else voxels


def _timing(image: Any, step: float | None) -> tuple[float, float, str]:
    """The first time, the step and their unit. The header's float32 is read as the decimal that was typed."""
    repetition, unit = float(str(image.header.get_zooms()[3])), image.header.get_xyzt_units()[1]
    if step:
        return 0.0, step, "s"
    if not 0 < repetition < np.inf:
        raise DataError("Its header gives no repetition time. Give it in seconds with `step`.")
    start, scale = (
        np.nan_to_num(float(str(image.header["toffset"][()])), posinf=0, neginf=0),
        _SECONDS.get(unit, 1.0),
    )
    return start * scale, repetition * scale, "s" if unit in _SECONDS else _SPECTRAL.get(unit, "")


def read(source: Source, options: Reading) -> Population:
    image, direction = _open(source.path), options.lines
    if len(image.shape) != 4:
        raise DataError(
            f"It has shape {image.shape}, but a recording has 4 axes. If it is a mask, use `mask`."
        )
    volumes, inside = image.shape[3], _mask(options.mask, image)
    if direction == "time" and volumes < LINE_VOLUMES:
        raise cutting.NothingLeft(f"A line takes {LINE_VOLUMES} volumes, and there are {volumes}.")
    if direction:
        voxels = _spiral_voxels(
            image.shape[:3], direction, RADIUS if options.radius is None else options.radius
        )
        voxels = voxels[inside[*voxels.T].all(axis=0)]
    cure = "Choose voxels with `mask` or `lines`."
    check_size((voxels.size // 3 if direction else inside.sum()) * volumes, "values", "Its voxels", cure)
    if not direction:
        voxels = np.argwhere(inside)[:, None]
    with sources.opening(_KIND):
        values = np.stack([image.dataobj[..., t][*voxels.T].T for t in range(volumes)], axis=1)
    notes = []
    if not direction and not options.mask and (empty := ~np.nan_to_num(values).any(axis=(1, 2))).any():
        voxels, values = voxels[~empty], values[~empty]
        notes.append("Left out the voxels that are 0 throughout. Choose voxels with `mask`.")
    if not len(voxels):
        raise cutting.NothingLeft("No voxel is left to read. Check the `mask`.")
    x, y, z = voxels[:, 0].T.astype("U5")
    ids = source.within(x + "_" + y + "_" + z)
    if direction in ("x", "y", "z"):
        ids = (ids[:, None] + "#" + np.arange(volumes).astype(f"U{len(str(volumes))}")).ravel()
        values, axis = values.reshape(-1, LINE_VOXELS), str(direction)
        start, step, unit = 0.0, 1.0, "voxels"
    else:
        (start, step, unit), axis = _timing(image, options.step), "time"
        if not unit:
            notes.append(
                "The header names no unit for its repetition time. Give that in seconds with `step`."
            )
    data = Population.from_arrays(
        values,
        start + np.arange(values.shape[1]) * step,
        ids=ids,
        subjects=np.full(len(ids), source.name),
        channels="signal",
        time_name=axis,
        time_unit=unit,
    )
    return replace(data.windows(LINE_VOLUMES * step) if direction == "time" else data, notes=tuple(notes))


def fmri_lines(
    paths: Paths, direction: str, *, radius: int = RADIUS, mask: str | Path | None = None
) -> Population:
    """The paper's fMRI series, from 4-D images that are one subject each.

    Along "x", "y" or "z": in every volume, the central 8 voxels of each line that crosses a spiral of
    `radius` voxels about the centre. Along "time": runs of 10 volumes at each voxel of the spirals in the
    slices within `radius` of the centre. Raises `DataError` if an image is too short that way.
    """
    if direction not in READING["lines"].choices or radius < 0:
        raise DataError(
            f"direction is x, y, z or time and radius is 0 or more, not {direction!r} and {radius}."
        )
    options = Reading(lines=direction, radius=radius, mask=None if mask is None else str(mask))
    parts = []
    for source in sources.named(sources.find_files(paths, apart=[options.mask])[0]):
        with sources.about(source.path):
            parts.append(read(source, options))
    return Population.concat(parts)


def fmri_settings(
    paths: Paths, *, radius: int = RADIUS, mask: str | Path | None = None
) -> tuple[dict[str, Population], dict[str, str]]:
    """`fmri_lines` for each direction that the images are long enough in, and why any other was skipped."""
    files = sources.find_files(paths, apart=[None if mask is None else str(mask)])[0]
    found, skipped = {}, {}
    for direction in READING["lines"].choices:
        try:
            found[direction] = fmri_lines(files, direction, radius=radius, mask=mask)
        except cutting.NothingLeft as reason:
            skipped[direction] = str(reason).removeprefix(f"{files[0].parent}/")
    return found, skipped

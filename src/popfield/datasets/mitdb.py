"""The MIT-BIH Arrhythmia Database (Moody and Mark 2001), from PhysioNet (Goldberger et al. 2000)."""

import os
import re
from pathlib import Path

import platformdirs

from popfield.base.errors import DataError
from popfield.base.extras import require
from popfield.base.progress import Progress

URL = "https://physionet.org/files/mitdb/1.0.0/"
# The database lists each file's checksum, so pinning that list pins every file.
LISTING = "SHA256SUMS.txt"
LISTING_SHA256 = "b61158a96d5f2ca80edfb354a9a66a6324836c390a84e1966dcee2b907d6be43"
_RECORD_FILE = re.compile(r"\d{3}\.(hea|dat|atr)")


def fetch_mitdb(
    folder: str | os.PathLike[str] | None = None,
    *,
    url: str = URL,
    progress: Progress | None = None,
) -> Path:
    """Download the 48 records with their annotations (about 90 MB), and return their folder.

    Every file is checked against its published checksum; those already in `folder` are not fetched again.

    Args:
        folder: By default, `mitdb` in the user's popfield cache.
        url: The database's address, or a mirror's.
        progress: Called with a stage, the files done and their number.
    """
    pooch = require("pooch", "wfdb", "Downloading MIT-BIH")
    path = platformdirs.user_cache_path("popfield") / "mitdb" if folder is None else Path(folder)
    store = pooch.create(path, url.rstrip("/") + "/", registry={LISTING: LISTING_SHA256})
    log = pooch.get_logger()
    level = log.level
    log.setLevel("WARNING")
    try:
        listed = (line.split() for line in Path(store.fetch(LISTING)).read_text().splitlines())
        files = {name: checksum for checksum, name in listed if _RECORD_FILE.fullmatch(name)}
        store.registry.update(files)
        for done, name in enumerate(files, 1):
            store.fetch(name)
            if progress:
                progress("Fetching MIT-BIH", done, len(files))
    except (OSError, ValueError) as error:
        raise DataError(
            f"MIT-BIH could not be fetched from {url} into {path}: {error}. "
            "Try again, or download the records yourself and name their folder with --data."
        ) from error
    finally:
        log.setLevel(level)
    return path

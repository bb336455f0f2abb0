"""Compiled code kept between runs. Programs opt in; the library alone never does.

JAX keys each entry by its own version and the processor. But it writes entries in place and without a
checksum, never replaces a damaged one, and by default removes none. So the folder is looked after here.
"""

import atexit
import functools
import warnings
import zlib
from compression import zstd
from contextlib import suppress
from pathlib import Path

import jax
import platformdirs

_MOST_BYTES = 200_000_000


@functools.cache
def use_disk_cache() -> None:
    """Keep this process's compiled code in `popfield`, in JAX_COMPILATION_CACHE_DIR or the user's cache."""
    given = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if given and "://" in given:
        return
    folder = Path(given, "popfield") if given else platformdirs.user_cache_path("popfield") / "jax"
    sound = tidy(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder) if sound else None)
    if sound:
        atexit.register(tidy, folder)


def tidy(folder: Path, most_bytes: int = _MOST_BYTES) -> bool:
    """Seal new entries, and remove the damaged and the oldest. False if the folder cannot be trusted."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        entries = []
        for entry in folder.glob("*-cache"):
            with suppress(FileNotFoundError):  # Another process is tidying too.
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry))
        for _, size, entry in sorted(entries, reverse=True):
            most_bytes -= size
            if most_bytes < 0 or not _is_whole(entry):
                entry.unlink(missing_ok=True)
                _seal(entry).unlink(missing_ok=True)
    except OSError:
        return False
    return True


def _is_whole(entry: Path) -> bool:
    """Whether it matches its seal. One without a seal gets it, if it was written to its end."""
    seal = _seal(entry)
    try:
        content = entry.read_bytes()
        checksum = b"%d" % zlib.crc32(content)
        if seal.exists():
            return seal.read_bytes() == checksum
        if not zstd.decompress(content):
            return False
    except OSError, zstd.ZstdError:
        return False
    with suppress(OSError):  # A folder that is read-only still serves.
        seal.write_bytes(checksum)
    return True


def _seal(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.crc")

"""The cache of compiled code, as later processes find it."""

import os
import subprocess
import sys
from compression import zstd
from pathlib import Path

from popfield.engine.cache import tidy

SCRIPT = """
import jax, numpy
from popfield.engine.cache import use_disk_cache
use_disk_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
print(jax.jit(lambda x: x + 1)(numpy.int32(2)), "/jax/compilation_cache/cache_hits" in events)
"""


def run(folder):
    """What a process computes, and whether it found its code. Any warning would end it."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder)}
    done = subprocess.run([sys.executable, "-Werror", "-c", SCRIPT], env=environment, capture_output=True)
    assert not done.stderr
    return done.stdout.decode().strip()


def test_a_damaged_entry_is_compiled_again_and_then_kept(tmp_path):
    assert run(tmp_path) == "3 False"
    (entry,) = tmp_path.rglob("*-cache")
    code = zstd.decompress(entry.read_bytes())
    entry.write_bytes(zstd.compress(code[:-200] + bytes(200)))  # JAX itself would try to load this.
    assert run(tmp_path) == "3 False"
    assert run(tmp_path) == "3 True"


def test_a_folder_that_cannot_be_made_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file") == "3 False"


def entries(folder, count):
    made = [folder / f"jit_{k}-cache" for k in range(count)]
    for age, entry in enumerate(made):
        entry.write_bytes(zstd.compress(b"code" * 100))
        os.utime(entry, (1000 - age, 1000 - age))
    return made


def test_the_oldest_and_the_unfinished_go_and_nothing_else(tmp_path):
    newest, cut, older, oldest = entries(tmp_path, 4)
    cut.write_bytes(cut.read_bytes()[:-3])
    (tmp_path / "notes.txt").touch()
    assert tidy(tmp_path, 3 * oldest.stat().st_size)
    assert {path.stem for path in tmp_path.iterdir()} == {newest.name, older.name, "notes"}


def test_a_read_only_folder_serves_unless_it_is_damaged(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    (entry,) = entries(tmp_path, 1)
    with monkeypatch.context() as patch:  # File modes do not bind a superuser.
        patch.setattr(Path, "write_bytes", refuse)
        assert tidy(tmp_path)
    entry.write_bytes(b"")
    monkeypatch.setattr(Path, "unlink", refuse)
    assert not tidy(tmp_path)

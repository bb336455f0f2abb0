"""Compiled code kept between runs. Programs opt in; the library alone never does."""

import jax
import platformdirs


def use_disk_cache() -> None:
    """Keep this process's compiled code in the user's cache folder, or in JAX_COMPILATION_CACHE_DIR."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("popfield") / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)

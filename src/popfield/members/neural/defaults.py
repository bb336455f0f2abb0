"""The sizes and rates that "auto" starts from, for each way in which a network is used."""

from typing import Any

from popfield.base.presets import PRESETS

_COMMON: dict[str, Any] = {
    "field_width": 32,
    "field_depth": 2,
    "field_activation": "swish",
    "decoder_width": 32,
    "decoder_depth": 1,
    "decoder_activation": "swish",
    "encoder_l1": None,
    "field_l1": None,
    "decoder_l1": None,
    "complexity_lower": 0.01,
    "complexity_upper": 2.0,
    "batch_size": 32,
    "learning_rate": 0.005,
    "harmonics": 2,  # of time, in a field that depends on it
    "decay": 0.1,  # weight decay for a thousand measured times
}

DEFAULTS: dict[str, dict[str, Any]] = {
    # Table 3's setting for x lines.
    "paper": PRESETS["x"] | {"complexity_lower": 0.1, "harmonics": 0, "steps": 2000},
    "filter": _COMMON | {"field_depth": 3, "batch_size": 16, "learning_rate": 0.01, "steps": 3200},
    # The joint recipe: on windows at any offset, and through a small code.
    "sliding": _COMMON | {"field_width": 48, "steps": 1200},
    "code": _COMMON | {"field_width": 48, "harmonics": 8, "batch_size": 128, "steps": 3000},
}

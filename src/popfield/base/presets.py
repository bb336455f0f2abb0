"""The four fMRI settings of the paper's Table 3: `PopulationModel(**PRESETS["x"])`."""

from typing import Any

_COLUMNS = (
    "learning_rate", "batch_size", "decoder_activation", "field_activation",
    "encoder_l1", "decoder_l1", "field_l1",
    "decoder_width", "field_width", "decoder_depth", "field_depth", "augment", "complexity_upper",
)  # fmt: skip
_ROWS = {
    "x": (0.01, 128, "mish", "softsign", 1e-4, 1e-5, 1e-3, 30, 30, 2, 2, 8, 2.0),
    "y": (0.1, 16, "relu", "relu", 1e-5, 1e-5, 1e-3, 30, 10, 3, 3, 8, 1.0),
    "z": (0.001, 64, "leakyrelu", "swish", 1e-4, 0.0, 1e-5, 30, 20, 3, 1, 3, 1.5),
    "temporal": (0.001, 128, "leakyrelu", "leakyrelu", 1e-5, 0.0, 1e-3, 20, 10, 1, 3, 2, 0.5),
}

PRESETS: dict[str, dict[str, Any]] = {
    name: {"recipe": "paper", **dict(zip(_COLUMNS, row, strict=True))} for name, row in _ROWS.items()
}

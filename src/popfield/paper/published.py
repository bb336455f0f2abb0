"""The figures that Calhas and Henriques report: Tables 1 and 2, and section 5."""

FMRI = ("x", "y", "z", "temporal")

_VARIANCE = {"ODE(x)": (6.1e-3, 5.4e-3, 1.1e-2, 6.4e-3), "ODE(z)": (6.3e-4, 2.5e-6, 1.2e-3, 2.6e-3)}
_RMSE = {
    "AE": (0.1542, 0.1528, 0.2149, 0.2289, 0.0432),
    "HRNN": (0.1464, 0.1201, 0.1961, 0.2135, 0.0434),
    "ODE(x)": (0.1186, 0.1279, 0.1804, 0.1822, 0.0456),
    "ODE(z)": (0.1135, 0.1184, 0.1633, 0.1815, 0.0431),
    "SDE(x)": (0.1202, 0.1273, 0.1869, 0.1811, 0.0458),
    "SDE(z)": (0.1130, 0.1190, 0.1631, 0.1789, 0.0440),
}
_COSINE = {
    "AE": (0.3477, 0.3894, 0.3425, 0.2620),
    "HRNN": (0.3254, 0.2528, 0.2924, 0.2338),
    "ODE(x)": (0.2268, 0.2920, 0.2446, 0.1795),
    "ODE(z)": (0.2115, 0.2399, 0.2068, 0.1767),
    "SDE(x)": (0.2273, 0.2801, 0.2533, 0.1752),
    "SDE(z)": (0.2075, 0.2444, 0.2172, 0.1708),
}

PUBLISHED: dict[tuple[str, str, str], float] = {
    (measure, setting, model): value
    for measure, table in (
        ("dynamical_variance", _VARIANCE),
        ("rmse", _RMSE),
        ("cosine_dissimilarity", _COSINE),
    )
    for model, values in table.items()
    for setting, value in zip((*FMRI, "ecg"), values, strict=False)
}
"""By measure, setting and model."""

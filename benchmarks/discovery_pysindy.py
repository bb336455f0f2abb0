"""PySINDy's side of discovery.py: for each file of arrays, a line with the fit of every setting.

It imports nothing of popfield, so that it can run in an environment of its own.
"""

import json
import sys
import time
import warnings
from itertools import product

import numpy as np
import pysindy as ps
from scipy.interpolate import make_smoothing_spline

LIBRARIES = (
    lambda: ps.PolynomialLibrary(2),
    lambda: ps.PolynomialLibrary(3),
    lambda: ps.PolynomialLibrary(3) + ps.FourierLibrary(),
)
THRESHOLDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)


def smoothed(values, times):
    """The values and slopes of cross-validated splines, but for each series' two ends."""
    splines = [make_smoothing_spline(t, x) for t, x in zip(times, values, strict=True)]
    return [[spline(t[1:-1], order) for spline, t in zip(splines, times, strict=True)] for order in (0, 1)]


def fits(values, times, states):
    start = time.process_time()
    levels, slopes = smoothed(values, times)
    smoothing, names = time.process_time() - start, [f"x{k}" for k in range(states.shape[1])]
    for library, threshold, relative in product(LIBRARIES, THRESHOLDS, (False, True)):
        start = time.process_time()
        # With unit columns, the threshold is a share of the slopes' size.
        size = np.linalg.norm(np.vstack(slopes), axis=0).min() if relative else 1
        optimiser = ps.STLSQ(threshold * size, alpha=1e-5, normalize_columns=relative)
        model = ps.SINDy(optimiser, library()).fit(
            levels, list(times[:, 1:-1]), x_dot=slopes, feature_names=names
        )
        seconds = time.process_time() - start
        words = [name.replace("^", "**").replace(" ", "*") for name in model.get_feature_names()]
        terms = [(names[row], words[column]) for row, column in np.argwhere(model.coefficients())]
        rates = np.asarray(model.predict(states)).tolist()
        yield {"rates": rates, "terms": terms, "seconds": smoothing + seconds}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for path in sys.argv[1:]:
        print(json.dumps(list(fits(**np.load(path)))))

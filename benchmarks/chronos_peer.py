"""Zero-shot forecasts by Chronos-2 (Ansari et al. 2025), for the accuracy benchmark, in any environment.

python benchmarks/chronos_peer.py QUESTIONS.npz ANSWERS.npz

Each question is a (channels, points) context on an even grid. It gets the median of `steps` more points.
"""

import sys

import numpy as np
from chronos import Chronos2Pipeline

with np.load(sys.argv[1]) as asked:
    steps, contexts = int(asked["steps"]), [asked[f"arr_{i}"] for i in range(len(asked) - 1)]
pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
quantiles, _ = pipeline.predict_quantiles(contexts, prediction_length=steps, quantile_levels=[0.5])
np.savez(sys.argv[2], *(each[..., 0].numpy() for each in quantiles))

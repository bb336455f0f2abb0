"""The group test's false-positive rate and power, through a fitted model, on simulated neurons.

    python benchmarks/groups.py

One model is fitted, without labels, to cells from both conditions. Each simulated study then draws new cells.
"""

import numpy as np
from scipy.stats import binomtest

import popfield as pf
from popfield.analysis.groups import compare_paths
from popfield.cli.commands import DEMO

STUDIES, CELLS = {0.0: 1000, 0.1: 100, 0.2: 100, 0.3: 100}, 30

model = pf.PopulationModel(**DEMO).fit(pf.datasets.neurons().split(test=0.25, seed=0)[0])
print(f"Share of studies of {CELLS} cells with p <= 0.05, and its 95% interval")
for effect, studies in STUDIES.items():
    paths = model.latent_paths(pf.datasets.neurons(CELLS * studies, effect=effect, seed=1))
    found = sum(
        compare_paths(paths[rows], model.trait_names_, "treatment").p_value <= 0.05
        for rows in np.arange(len(paths)).reshape(studies, CELLS)
    )
    low, high = binomtest(found, studies).proportion_ci()
    print(
        f"recovery {effect:4.0%} faster: {found / studies:.3f} ({low:.3f} to {high:.3f}) of {studies} studies"
    )

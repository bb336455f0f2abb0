"""The group test's false-positive rate and power, through a fitted model, on simulated neurons.

    python benchmarks/groups.py

One model is fitted, without labels, to cells from both conditions. Each simulated study then draws new cells.
"""

import numpy as np
from scipy.stats import binomtest

import popfield as pf

STUDIES, CELLS = {0.0: 1000, 0.1: 200, 0.2: 200, 0.3: 200}, 30

model = pf.PopulationModel(seed=0).fit(pf.datasets.neurons(seed=0))
print(f"Share of studies of {CELLS} cells with p <= 0.05, and its 95% interval")
for effect, studies in STUDIES.items():
    cells = pf.datasets.neurons(CELLS * studies, effect=effect, seed=1)
    found = sum(
        pf.compare_groups(model, cells[rows], "treatment").p_value <= 0.05
        for rows in np.arange(len(cells)).reshape(studies, CELLS)
    )
    low, high = binomtest(found, studies).proportion_ci()
    print(
        f"recovery {effect:4.0%} faster: {found / studies:.3f} ({low:.3f} to {high:.3f}) of {studies} studies"
    )

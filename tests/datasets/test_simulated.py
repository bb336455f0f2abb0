import numpy as np

from popfield.datasets import neurons


def test_the_drug_speeds_spiking_and_only_knocked_cells_jump():
    cells = neurons(400)
    voltage, recovery = cells.to_array().transpose(2, 0, 1)
    spikes = (np.diff((voltage > -25).astype(int)) == 1).sum(axis=1)
    treated, knocked = cells.labels["treatment"] == "drug", cells.labels["fault"] == "knocked"
    assert spikes[treated].mean() > 1.1 * spikes[~treated].mean()
    # The recovery current obeys dw/dt = rate (v + 0.5 - 0.6 w), which never moves it 45 pA in one step.
    jumped = (np.abs(recovery[:, 30] - recovery[:, 29]) > 45) | (np.abs(voltage[:, 30] + 25) > 55)
    assert knocked.sum() == 8 and jumped.tolist() == knocked.tolist()

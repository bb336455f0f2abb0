import numpy as np

from popfield.datasets import neurons


def test_the_drug_speeds_spiking_and_only_knocked_cells_jump():
    cells = neurons(400)
    voltage, recovery = cells.to_array().transpose(2, 0, 1)
    spikes = (np.diff((voltage > -25).astype(int)) == 1).sum(axis=1)
    treated, knocked = cells.labels["treatment"] == "drug", cells.labels["fault"] == "knocked"
    assert spikes[treated].mean() > 1.1 * spikes[~treated].mean()
    places = np.stack([voltage / 25, recovery / 100], axis=-1)
    off_cycle = np.linalg.norm(places[:, 30, None] - places[:, 29], axis=-1).min(axis=1)
    assert knocked.sum() == 8 and off_cycle[knocked].min() > off_cycle[~knocked].max()

"""torchdiffeq and torchsde as peers in speed_steps.py: `python speed_torch.py PROBLEM.json`.

It imports nothing of popfield, so that it can run in an environment of its own.
"""

import json
import sys
from functools import partial
from pathlib import Path
from timeit import repeat

import torch
import torchdiffeq
import torchsde

torch.set_num_threads(1)
GIVEN = json.loads(Path(sys.argv[1]).read_text())
TIMES, BATCHES, START = (torch.tensor(GIVEN[name]) for name in ("times", "batches", "start"))
STATES, BATCH = START.shape


class TorchField(torch.nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, weights):
        super().__init__()
        first, second, last = map(self.linear, weights["layers"])
        self.net = torch.nn.Sequential(first, torch.nn.Softsign(), second, torch.nn.Softsign(), last)
        self.spread = self.linear(weights["spread"]) if "spread" in weights else None

    @staticmethod
    def linear(arrays):
        layer = torch.nn.Linear(len(arrays[0][0]), len(arrays[0]))
        layer.load_state_dict({"weight": torch.tensor(arrays[0]), "bias": torch.tensor(arrays[1])})
        return layer

    def forward(self, t, z):
        return self.net(z)

    f = forward

    def g(self, t, z):
        return torch.exp(self.spread(torch.tanh(z / 4)))


class FreshNoise:
    """A Brownian motion for a solver that asks for each increment once; faster than torchsde's own."""

    shape, levy_area_approximation = (BATCH, STATES), "none"

    def __call__(self, start, end):
        return torch.randn(self.shape) * (end - start).sqrt()


def timed(solve, error, setting):
    field = TorchField(GIVEN["weights"])
    optimiser = torch.optim.Adam(field.parameters(), 1e-5, fused=True)

    def epoch():
        for batch in BATCHES:
            optimiser.zero_grad()
            start = torch.nn.functional.pad(batch[0, :, None], (0, STATES - 1))
            ((solve(field, start, TIMES)[..., 0] - batch) ** 2).mean().backward()
            optimiser.step()

    return {
        "seconds": min(repeat(epoch, number=1, repeat=15)) / len(BATCHES),
        "error": error,
        "setting": setting,
    }


def tuned(solver, ladder, label):
    """At the first setting whose error is within the limit, or else the last."""
    for setting in ladder:
        with torch.no_grad():
            path = solver(setting)(TorchField(GIVEN["weights"]), START.T, TIMES)
        if (error := float((path.mT - torch.tensor(GIVEN["exact"])).square().mean().sqrt())) <= GIVEN[
            "limit"
        ]:
            break
    return timed(solver(setting), error, label.format(setting))


def rk4(steps):
    return partial(torchdiffeq.odeint, method="rk4", options={"step_size": 1.0001 * TIMES[-1] / steps})


def adjoint(tolerance):
    return partial(
        torchdiffeq.odeint_adjoint, rtol=tolerance, atol=tolerance, adjoint_options={"norm": "seminorm"}
    )


if "limit" in GIVEN:
    found = {
        "torchdiffeq rk4": tuned(rk4, range(1, 73), "{} fixed steps"),
        "torchdiffeq adjoint": tuned(adjoint, GIVEN["tolerances"], "dopri5, seminorm, tolerance {:.0e}"),
    }
else:
    euler = partial(
        torchsde.sdeint, bm=FreshNoise(), method="euler", dt=1.0001 * TIMES[1] / GIVEN["substeps"]
    )
    found = {"torchsde": timed(euler, GIVEN["error"], GIVEN["setting"])}
print(json.dumps(found))

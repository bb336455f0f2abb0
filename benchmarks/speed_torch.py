"""torchdiffeq and torchsde as peers in speed_steps.py."""

from functools import partial

import torch
import torchdiffeq
import torchsde
from speed_steps import BATCH, STATES, TOLERANCES, Entry, cheapest

torch.set_num_threads(1)


class TorchField(torch.nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, weights):
        super().__init__()
        first, second, last = map(self.linear, weights["layers"])
        self.net = torch.nn.Sequential(first, torch.nn.Softsign(), second, torch.nn.Softsign(), last)
        self.spread = self.linear(weights["spread"]) if "spread" in weights else None

    @staticmethod
    def linear(arrays):
        layer = torch.nn.Linear(*arrays[0].shape[::-1])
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


def torch_entries(problem, solve, error, setting):
    field, batches = TorchField(problem.weights), torch.tensor(problem.batches[:5])
    optimiser = torch.optim.Adam(field.parameters(), 1e-5, fused=True)

    def epoch():
        for batch in batches:
            optimiser.zero_grad()
            start = torch.nn.functional.pad(batch[0, :, None], (0, STATES - 1))
            (
                (solve(field, start, torch.tensor(problem.times).float())[..., 0] - batch) ** 2
            ).mean().backward()
            optimiser.step()

    return [Entry(epoch, len(batches), error, setting)]


def torch_ode(problem, limit, ladder, solver, label):
    def error_of(setting):
        with torch.no_grad():
            inputs = (torch.tensor(problem.start.T), torch.tensor(problem.times).float())
            return problem.error(solver(setting)(TorchField(problem.weights), *inputs).numpy().swapaxes(1, 2))

    setting, error = cheapest(ladder, error_of, limit)
    return torch_entries(problem, solver(setting), error, label.format(setting))


def ode_peers(problem, limit):
    def rk4(steps):
        return partial(
            torchdiffeq.odeint, method="rk4", options={"step_size": 1.0001 * problem.times[-1] / steps}
        )

    def adjoint(tolerance):
        return partial(
            torchdiffeq.odeint_adjoint, rtol=tolerance, atol=tolerance, adjoint_options={"norm": "seminorm"}
        )

    return {
        "torchdiffeq rk4": torch_ode(problem, limit, range(1, 73), rk4, "{} fixed steps"),
        "torchdiffeq adjoint": torch_ode(
            problem, limit, TOLERANCES, adjoint, "dopri5, seminorm, tolerance {:.0e}"
        ),
    }


def sde_peers(problem, substeps, error, setting):
    solve = partial(torchsde.sdeint, bm=FreshNoise(), method="euler", dt=1.0001 * problem.times[1] / substeps)
    return {"torchsde": torch_entries(problem, solve, error, setting)}

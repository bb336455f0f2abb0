"""Mixed-effects fits by popfield and by nlmixr2, in CPU seconds. Each runs in a process of its own."""

import json
import os
import resource
import signal
import subprocess
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import popfield as pf

LOADING = 20  # CPU seconds that R may take to load its packages


class Study(NamedTuple):
    file: str
    noise: str
    equations: str
    covariates: tuple[str, ...] = ()


STUDIES = {
    "theophylline": Study(
        "theo_sd.csv",
        "normal",
        """
        dose(AMT, into=gut)
        gut' = -ka * gut
        central' = ka * gut - cl * DV
        DV = central / v
        ka ~ lognormal(1)
        cl ~ lognormal(1)
        v ~ lognormal(10)
        """,
    ),
    "phenobarbital": Study(
        "pheno_sd.csv",
        "proportional",
        """
        dose(AMT, into=central)
        central' = -cl * WT * DV
        DV = central / (v * WT * (1 + apgar * (APGR < 5)))
        cl ~ lognormal(0.01)
        v ~ lognormal(2)
        apgar = fit(0.01)
        """,
        ("WT", "APGR"),
    ),
    "saturable": Study(
        "Bolus_1CPTMM.csv.gz",
        "lognormal",
        """
        dose(AMT, into=central)
        central' = -vm * DV / (km + DV)
        DV = central / v
        vm ~ lognormal(3000)
        km ~ lognormal(100)
        v ~ lognormal(30)
        """,
    ),
}


def write_table(name: str, folder: Path, target: str) -> None:
    """The one table that both programs read. Log-normal noise cannot give a zero, so those are left out."""
    study = STUDIES[name]
    table = pd.read_csv(folder / study.file)[["ID", "TIME", "DV", "AMT", "EVID", *study.covariates]]
    table["EVID"] = (table["EVID"] > 0).astype(int)
    kept = (table["EVID"] == 1) | (table["DV"] > 0) | (study.noise != "lognormal")
    table[kept].to_csv(target, index=False)


def _timed(study: Study, data: pf.Population) -> dict:
    for module in ("popfield.model", "popfield.members.equations.rosenbrock", "sklearn.mixture"):
        import_module(module)
    start = time.process_time()
    model = pf.PopulationModel(equations=study.equations, noise=study.noise).fit(data)
    return {"seconds": time.process_time() - start, "estimates": model.parameters_["estimate"].to_dict()}


def by_popfield(name: str, table: str) -> dict:
    study = STUDIES[name]
    data = pf.read(table, id="ID", time="TIME", values=["DV"], doses=["AMT"], covariates=study.covariates)
    return _timed(study, data)


def by_nlmixr2(name: str, table: str, rscript: str) -> dict:
    """The fastest of its methods and forms. A run is stopped once it cannot be that."""
    forms = ["ode"] if name == "saturable" else ["closed", "ode"]
    script, best = Path(__file__).with_name("speed_nlmixr2.R"), {"seconds": 3600}
    environment = os.environ | {"PATH": f"{Path(rscript).parent}{os.pathsep}{os.environ['PATH']}"}
    for method, form in [(method, form) for method in ("focei", "saem") for form in forms]:
        limit = round(best["seconds"]) + LOADING
        run = subprocess.run(
            [rscript, script, name, form, method, table],
            env=environment,
            stdout=subprocess.PIPE,
            preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_CPU, (limit, limit)),
            check=False,
        )
        if run.returncode != -signal.SIGKILL:
            run.check_returncode()
            found = json.loads(run.stdout.splitlines()[-1]) | {"setting": f"{method}, {form} form"}
            best = min(best, found, key=lambda each: each["seconds"])
    return best


def simulated(name: str, subjects: int) -> dict:
    """A first fit of so many subjects, each with one dose and nine samples, and the peak memory in GB."""
    study, times = STUDIES[name], [0, 0.25, 0.5, 1, 2, 4, 6, 8, 12, 24]
    rows = pd.DataFrame({"ID": np.repeat(range(subjects), len(times)), "TIME": np.tile(times, subjects)})
    rows = rows.assign(AMT=np.where(rows["TIME"] == 0, 40_000 if name == "saturable" else 300, 0), DV=np.nan)
    design = pf.Population.from_frame(rows, id="ID", time="TIME", values=["DV"], doses=["AMT"])
    # The truth is not at the guesses.
    truth = study.equations.replace("lognormal(1)", "lognormal(2)", 1).replace("(3000)", "(1500)")
    clean = pf.simulate(truth, design).values
    noisy = clean * np.random.default_rng(0).lognormal(0, 0.15, clean.shape)
    data = design.with_values(np.where(design.row_times[:, None] > 0, noisy, np.nan))
    found = _timed(study._replace(noise="lognormal"), data)
    return found | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}

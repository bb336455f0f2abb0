"""The manual's pages on equations run as written, and give the figures that they state."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from popfield.cli import main
from popfield.members.equations.expressions import FUNCTIONS
from popfield.members.equations.library import LAWS

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture
def folder(shared, tmp_path, monkeypatch):
    (tmp_path / "pk").symlink_to(shared / "pk")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("popfield.cli.commands.use_disk_cache", lambda: None)
    yield tmp_path
    plt.close("all")


def test_every_function_and_law_is_listed():
    words = set(re.findall(r"\w+", (DOCS / "equations.md").read_text()))
    assert {*FUNCTIONS, *(name.removesuffix("_saturable") for name in LAWS)} <= words


def test_writing_equations(folder):
    exec("".join(blocks("equations.md", "python")), names := {})
    estimates = names["model"].parameters_.estimate
    assert estimates[["ka", "cl", "v"]].tolist() == pytest.approx([1.59, 2.75, 31.8], rel=0.06)  # nlmixr2's
    assert names["loads"].censored and not names["decay"].law_.account.doubts


def test_the_dosing_study(folder):
    (folder / "pheno.txt").write_text(*blocks("dosing.md", "text"))
    (folder / "regimen.csv").write_text(*blocks("dosing.md", "csv"))
    exec(*blocks("dosing.md", "python"), names := {})
    stated = re.findall(r"^\| `([\w.]+)` \| ([\d.]+) \|", (DOCS / "dosing.md").read_text(), re.MULTILINE)
    found = names["model"].parameters_.estimate.to_dict()
    assert found == pytest.approx({name: float(value) for name, value in stated}, rel=0.01)
    assert 0.05 < names["chance"] < 0.12

    # The fit's report is slow to draw, and another test has one.
    (folder / "out").mkdir()
    names["model"].save("out/model.safetensors")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(shlex.split(blocks("dosing.md", "sh")[0].splitlines()[-1])[1:])
    last = pd.read_csv("levels.csv").iloc[-1]
    assert last[["TIME", "predicted", "lower", "upper"]].tolist() == pytest.approx([168, 32, 24, 42], abs=0.7)

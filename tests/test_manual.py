"""The README's snippets, the quick start and the examples run as written, with training cut short."""

import re
import shlex
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import popfield as pf
from popfield.cli import main
from popfield.members.neural.designer import Designer

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(Designer, "_steps", lambda *_: 60)
    monkeypatch.setattr("popfield.engine.cache.use_disk_cache", lambda: None)
    yield
    plt.close("all")


@pytest.fixture
def chicks(tmp_path, monkeypatch):
    rng, days = np.random.default_rng(0), np.arange(0, 22, 2)
    rows = [
        (chick, day, round(200 + gain * day + rng.normal()), "AB"[chick % 2])
        for chick, gain in enumerate(rng.uniform(5, 10, 30))
        for day in days
    ]
    pd.DataFrame(rows, columns=["Chick", "Time", "weight", "Diet"]).to_csv(
        tmp_path / "chicks.csv", index=False
    )
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/forecast.md"])
def test_the_first_steps(chicks, page):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "make":  # running these for real would run this test again
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
        else:
            with pytest.raises(SystemExit, match=r"^0$"):
                main(arguments)
    assert pd.read_csv("future.csv")["Time"].max() == 28
    names = {}
    exec(*blocks(page, "python"), names)
    assert (np.diff(names["future"].mean.to_array(), axis=1) > 0).all()


def test_features_and_groups(chicks):
    names = {}
    exec(*blocks("docs/groups.md", "python"), names)
    peaks = names["features"].query("feature == 'peak'")["estimate"]
    np.testing.assert_allclose(peaks, names["chicks"].to_array()[:, -1, 0], atol=4)
    assert names["diets"].p_value > 0.05 and "growth_rate" in set(names["diets"].differences["quantity"])


@pytest.fixture
def example(shared, monkeypatch):
    def run(number):
        monkeypatch.chdir(shared)
        exec(blocks("docs/examples.md", "python")[number], names := {})
        return names

    return run


def test_the_growth_example(example):
    names = example(0)
    assert names["error"] < 0.8 * names["truth"].values.std()


def test_the_heartbeat_example(example):
    names = example(1)
    kinds = names["patient"][list(names["oddest"]["id"])].labels.iloc[:, 0]
    assert (kinds == "V").mean() > 0.9


def test_the_discovery_example(shared, monkeypatch):
    monkeypatch.chdir(shared)
    exec(*blocks("docs/discovery.md", "python"), names := {})
    assert names["model"].terms_.estimate.tolist() == pytest.approx([1, -0.056, 64.06], rel=0.01)


def test_the_plate_example(shared, tmp_path, monkeypatch):
    for name in ("Tecan_210115.xlsx", "Tecan_210115.csv"):
        (tmp_path / name).symlink_to(shared / "plate_reader" / name)
    monkeypatch.chdir(tmp_path)
    for line, more in zip(blocks("docs/plate.md", "sh"), (["--recipe", "curves"], []), strict=True):
        with pytest.raises(SystemExit, match=r"^0$"):
            main([*shlex.split(line)[1:], *more])
    lag = pd.read_csv("out/group_differences.csv").query("quantity == 'lag' and group == 'R'").iloc[0]
    assert (lag["versus"], lag["upper"] < 0, len(pd.read_csv("odd.csv"))) == ("G", True, 93)
    exec(blocks("docs/plate.md", "python")[0].replace("Model()", "Model(recipe='curves')"), names := {})
    assert names["strains"].p_value < 0.01


def test_the_fmri_example(example):
    names = example(2)
    assert isinstance(names["children"], pf.Population)
    assert (len(names["children"]), len(names["children"].channels)) == (40, 116)
    assert 0 < names["comparison"].p_value <= 1

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import popfield as pf
from popfield.base.parameters import PARAMETERS
from popfield.base.reading import READING
from popfield.cli import main
from popfield.cli.app import application
from popfield.cli.display import progress_display
from popfield.datasets import neurons

SMALL = ["--space", "observed", "--traits", "1", "--recipe", "filter", "--steps", "120", "--scale", "linear"]
START = pd.Timestamp("2024-03-01")


def run(*words):
    """The exit code of a command, run in this process without touching its JAX settings."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr("popfield.engine.cache.use_disk_cache", lambda: None)
        main([str(word) for word in words])
    return stop.value.code


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """cells.csv, with dates for times and an id that looks like a formula, and a fit of it in out/."""
    path = tmp_path_factory.mktemp("cli")
    table = neurons().to_frame().rename(columns={"id": "who", "time": "when"})
    table["when"] = START + pd.to_timedelta(table["when"], "D")
    table.loc[3, "voltage"] = np.nan
    table.replace({"who": {"cell 1": "=1+1"}}).to_csv(path / "cells.csv", index=False)
    columns = ["--id", "who", "--time", "when", "--values", "voltage", "--values", "recovery"]
    assert run("fit", path / "cells.csv", *columns, "--group", "treatment", *SMALL, "-o", path / "out") == 0
    return path


def test_help_imports_nothing_heavy():
    code = "import sys; from popfield.cli.app import application\n"
    code += "application()(['--help'], standalone_mode=False); print(*sys.modules)"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"demo", "inspect", "fit", "predict", "rank", "compare", "search", "reproduce"} <= set(
        shown.split()
    )
    assert not {"numpy", "pandas", "jax", "matplotlib", "scipy", "sklearn"} & set(shown.split())


def test_every_declared_keyword_is_an_option_of_fit():
    from typer.main import get_command

    options = {each.name for each in get_command(application()).commands["fit"].params}
    assert options >= READING.keys() | PARAMETERS.keys()


def test_fit_writes_files_that_agree(folder):
    out = folder / "out"
    assert {path.name for path in out.iterdir()} == {
        "model.safetensors",
        "metrics.json",
        "codes.csv",
        "features.csv",
        "group_means.csv",
        "group_differences.csv",
        "report.html",
    }
    metrics, model = json.loads((out / "metrics.json").read_text()), pf.load(out / "model.safetensors")
    errors = metrics["held_out"]["forecast"]["rmse_in_sd"]
    assert set(errors) >= {"model", "own last value", "Gaussian conditioning", "neighbours"}
    assert errors["model"] < 0.5 * errors["own last value"]
    assert metrics["groups"]["p_value"] < 0.01
    features = pd.read_csv(out / "features.csv").query("feature == 'period' and channel == 'voltage'")
    periods = features.groupby("treatment")["estimate"].mean()
    row = (
        pd.read_csv(out / "group_differences.csv").set_index(["quantity", "channel"]).loc["period", "voltage"]
    )
    assert row["difference"] == pytest.approx(periods["drug"] - periods["control"]) and row["upper"] < -1
    assert "'=1+1" in features["id"].tolist() and set(features["unit"]) == {row["unit"]} == {"days"}
    assert f"{-row['difference']:.3g}" in (out / "report.html").read_text()
    assert row["p_adjusted"] in [
        pytest.approx(x["p_adjusted"]) for x in metrics["groups"]["clearest_differences"]
    ]
    codes = pd.read_csv(out / "codes.csv")
    assert codes.columns.tolist() == ["id", "treatment", "voltage", "recovery", "trait1"]
    assert "'=1+1" in codes["id"].tolist()
    np.testing.assert_allclose(
        codes.iloc[:, 2:], model.transform(pf.read(folder / "cells.csv", **model.reading_))
    )


def test_predict_needs_no_reading_options_and_speaks_in_dates(folder, tmp_path):
    given = [folder / "out/model.safetensors", folder / "cells.csv"]
    assert run("predict", *given, "--until", "2024-04-02", "-o", tmp_path / "on.csv") == 0
    table = pd.read_csv(tmp_path / "on.csv", parse_dates=["when"]).query(
        """id == "'=1+1" and channel == 'voltage'"""
    )
    assert table["when"].tolist() == list(pd.date_range(START, "2024-04-02", freq="12h"))
    assert np.flatnonzero(table["observed"].isna()).tolist() == [3, 61, 62, 63, 64]
    assert ((table["lower"] < table["predicted"]) & (table["predicted"] < table["upper"])).all()
    truth = neurons().to_array()[0, :, 0]
    np.testing.assert_allclose(table["observed"].iloc[4:61], truth[4:])
    assert table["predicted"].iloc[3] == pytest.approx(truth[3], abs=8)

    assert run("predict", *given, "--times", "1.5,31", "-o", tmp_path / "at.csv") == 0
    few = pd.read_csv(tmp_path / "at.csv").query("""id == "'=1+1" and channel == 'voltage'""")
    np.testing.assert_allclose(few["predicted"], table["predicted"].iloc[[3, 62]], atol=0.5)


@pytest.mark.parametrize("command", ["predict", "rank"])
def test_what_reading_inferred_is_shown(folder, tmp_path, monkeypatch, capsys, command):
    read = pf.read
    monkeypatch.setattr(
        "popfield.readers.read", lambda *a, **k: replace(read(*a, **k), notes=("Left out 3.",))
    )
    assert run(command, folder / "out/model.safetensors", folder / "cells.csv", "-o", tmp_path / "a.csv") == 0
    assert "Left out 3." in capsys.readouterr().out


def test_scales_by_channel_may_be_spaced():
    assert PARAMETERS["scale"].parse("hip angle=log, b = linear") == {"hip angle": "log", "b": "linear"}


def test_rank_puts_the_knocked_cells_first_and_says_when(folder, tmp_path):
    given = [folder / "out/model.safetensors", folder / "cells.csv"]
    assert run("rank", *given, "--labels", "fault", "-o", tmp_path / "odd.csv") == 0
    table = pd.read_csv(tmp_path / "odd.csv", parse_dates=["time"])
    assert table["score"].is_monotonic_increasing and table["rank"].tolist() == list(range(1, 151))
    assert table["fault"][:3].tolist() == ["knocked"] * 3
    assert (abs(table["time"][:3] - (START + pd.Timedelta(days=15))) <= pd.Timedelta(days=1)).all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit nothing.csv -o new", "nothing.csv"),
        ("fit cells.csv --id nobody -o new", "nobody"),
        ("fit cells.csv --steps many -o new", "steps must be"),
        ("search nothing.csv --steps 0 -o new", "steps must be"),
        ("fit cells.csv --window wide -o new", "--window must be a number"),
        ("fit cells.csv {read} --test 25 -o new", "between 0 and 1"),
        ("fit cells.csv {read} --covariates treatment --group treatment -o new", "circular"),
        ("fit cells.csv {read} -o out", "pass --overwrite"),
        ("fit cells.csv {read} -o cells.csv/inside", "Cannot write to"),
        ("predict cells.csv cells.csv -o new.csv", "cells.csv"),
        ("predict out/model.safetensors cells.csv -o out/codes.csv", "pass --overwrite"),
        ("predict out/model.safetensors cells.csv -o cells.csv --overwrite", "one of the inputs"),
        ("predict out/model.safetensors *.csv -o cells.csv --overwrite", "one of the inputs"),
        ("predict out/model.safetensors cells.csv --until 3 -o new.csv", "no series ends before"),
        (
            "predict out/model.safetensors cells.csv --until 40 --times 2 -o new.csv",
            "Both --until and --times",
        ),
        ("predict out/model.safetensors cells.csv --until 1e5 -o new.csv", "limit of 100,000"),
        ("predict out/model.safetensors cells.csv --until 4e4 -o new.csv", "limit of 10,000,000"),
        ("predict out/model.safetensors cells.csv -o out/model.safetensors --overwrite", "one of the inputs"),
        ("predict out/model.safetensors cells.csv --until 1e15 -o new.csv", "earlier time"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(folder, monkeypatch, capsys, words, message):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(pf.PopulationModel, "fit", lambda *_, **__: pytest.fail("training began"))
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert run(*words.format(read="--id who --time when --values voltage").split()) == 1
    error = capsys.readouterr().err
    assert error.startswith("Error: ") and message in error and error.count("\n") == 1
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_inspect_prints_what_was_inferred_without_control_characters(tmp_path, capsys):
    (tmp_path / "a.csv").write_text(
        "id,time,we\x1b[2Jight\n" + "".join(f"{i},{t},{i + t}.5\n" for i in (1, 2) for t in (0, 1, 2))
    )
    assert run("inspect", tmp_path / "a.csv") == 0
    shown = capsys.readouterr().out
    assert "series: 2" in shown and "points: 3" in shown and "\x1b" not in shown


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    (tmp_path / "a.csv").write_text("time,y (µM)\n0,1\n1,2\n", encoding="utf-8")
    program = [sys.executable, "-c", "from popfield.cli import main; main()", "inspect", tmp_path / "a.csv"]
    done = subprocess.run(
        program, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}, check=True
    )
    assert rb"y (\xb5M)" in done.stdout


@pytest.mark.parametrize(
    ("words", "lost"),
    [
        ("fit d/codes.csv -o d", "codes.csv"),
        ("fit d -o new/../d", "codes.csv"),
        ("fit soft.csv -o d", "codes.csv"),
        ("fit hard.csv -o link", "codes.csv"),
        ("fit study.csv --join d/codes.csv --labels pen -o d", "codes.csv"),
        ("fit d/features.csv -o d", "features.csv"),
        ("search d/trials.csv -o d", "trials.csv"),
        ("compare d/comparison.csv -o d", "comparison.csv"),
        ("rank {model} study.csv --join d/codes.csv --labels pen -o soft.csv", "codes.csv"),
    ],
)
def test_no_command_writes_over_what_it_reads(folder, tmp_path, monkeypatch, capsys, words, lost):
    monkeypatch.chdir(tmp_path)
    rows = [f"{i},{START + pd.Timedelta(days=t)},{i + t},{i - t},a\n" for i in range(8) for t in range(9)]
    head = "who,when,voltage,recovery,pen\n"
    text = head + "".join(rows[::9] if "--join" in words else rows)
    Path("study.csv").write_text(head + "".join(rows))
    Path("d").mkdir()
    (file := Path("d", lost)).write_text(text)
    Path("soft.csv").symlink_to(file)
    Path("hard.csv").hardlink_to(file)
    Path("link").symlink_to("d")
    words = words.format(model=folder / "out/model.safetensors")
    assert run(*words.split(), "--id", "who", "--overwrite") == 1
    assert "one of the inputs" in capsys.readouterr().err
    assert file.read_text() == text and os.listdir("d") == [lost]


def test_progress_off_a_terminal_is_a_few_plain_lines(capsys):
    with progress_display() as progress:
        for done in range(1001):
            progress("Training", done, 1000)
        progress("Writing", 0, 1)
    assert capsys.readouterr().err.splitlines() == [
        *(f"Training: {n} of 1000" for n in range(0, 1001, 250)),
        "Writing",
    ]

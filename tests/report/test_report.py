"""The page, as a browser shows it."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

import popfield as pf
from popfield.analysis.findings import examine
from popfield.analysis.scoring import evaluate
from popfield.datasets import neurons
from popfield.report.compose import page
from popfield.report.page import number
from popfield.report.summary import summary
from popfield.workflows.fit import write_report

TAG = "<script>alert(1)</script>"
CHANNEL = r"<b>電圧 $\frac{$"


@pytest.fixture(scope="module")
def fitted():
    """A model of cells whose every name is awkward, with the cells and the model's scores."""
    data = neurons()
    data = replace(
        data,
        channels=(CHANNEL, "recovery"),
        units={CHANNEL: '"><i>'},
        ids=TAG + data.ids,
        labels=pd.DataFrame({TAG: data.labels["treatment"] + "{{7*7}}<hr>"}),
        notes=(TAG,),
    )
    train, test = data.split(0.25)
    model = pf.PopulationModel(space="observed", traits=1, recipe="filter", steps=120, scale="linear").fit(
        train
    )
    return model, data, evaluate(model, train, test)


@pytest.fixture(scope="module")
def found(fitted):
    return examine(*fitted[:2], evaluation=fitted[2])


@pytest.fixture(scope="module")
def report(fitted, tmp_path_factory):
    model, data, scores = fitted
    return write_report(
        model, data, tmp_path_factory.mktemp("page") / "report.html", group=TAG, evaluation=scores
    )


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """The report on ten awkwardly named channels, of which the first comes loose in one group."""
    rng, arms = np.random.default_rng(0), np.arange(16) % 2
    values = rng.normal(size=(16, 24, 1)).repeat(10, axis=2)
    values[arms == 1, :, 0] = rng.normal(size=(8, 24))
    data = pf.Population.from_arrays(
        values + 0.6 * rng.normal(size=values.shape),
        channels=[f"={k}{TAG}" for k in range(10)],
        labels={"arm": np.array(["@control", "<b>ill"])[arms], "<i>age": rng.normal(size=16)},
    )
    folder, model = tmp_path_factory.mktemp("scans"), pf.PopulationModel(recipe="curves")
    return folder, pf.fit_and_report(data, folder, model, group="arm", adjust="<i>age", reference="@control")


@contextmanager
def opened(report):
    """The page in a browser, once it is seen to be offline, narrow, printable and free of users' markup."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        quiet = [
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
        ]
        browser = driver.chromium.launch(executable_path=chromium, args=quiet)
        tab, fetched, trouble = browser.new_page(viewport={"width": 360, "height": 700}, offline=True), [], []
        tab.on("request", lambda request: fetched.append(request.url))
        tab.on("console", lambda message: trouble.append(message.text))
        tab.goto(report.as_uri())
        assert [url for url in fetched if not url.startswith("data:")] == [report.as_uri()] and not trouble
        assert tab.locator("script, b, i, hr").count() == 0
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        pictures = tab.evaluate("[...document.images].map(each => [each.naturalWidth, each.alt])")
        assert all(width > 200 and words for width, words in pictures)
        assert tab.locator("figure:has(img):not(:has(figcaption))").count() == 0
        tab.emulate_media(media="print")
        tab.set_viewport_size({"width": 680, "height": 700})  # A4 within its margins
        assert tab.evaluate("document.documentElement.scrollWidth") == 680
        assert tab.pdf().startswith(b"%PDF")
        yield tab
        browser.close()


def test_in_a_browser_the_groups_come_first_and_names_stay_text(report):
    with opened(report) as tab:
        assert all(words in tab.inner_text("body") for words in (TAG, CHANNEL, "drug{{7*7}}<hr>"))
        assert tab.locator("h2").all_inner_texts()[:2] == [f"Groups of {TAG}", "Features of the curves"]
        groups = tab.locator("section").first
        assert f"period of {CHANNEL} (ms)" in groups.inner_text() and groups.locator(".strong").count() > 0
        assert tab.locator("img").count() > 15


def test_in_a_browser_many_channels_lead_with_how_they_move_together(scans):
    with opened(scans[0] / "report.html") as tab:
        assert "adjusting for <i>age" in tab.inner_text("#opening")
        assert f"move differently with the others: =0{TAG}" in tab.inner_text("#opening")
        assert tab.locator("h2").all_inner_texts()[:2] == ["Groups of arm", "Which channels move together"]
        assert tab.locator("section td").first.inner_text() == f"=0{TAG}"


def test_the_tables_of_many_channels_agree_and_keep_names_as_text(scans):
    folder, run = scans
    coupling, loadings = (pd.read_csv(folder / f"{name}.csv") for name in ("group_coupling", "loadings"))
    assert coupling["channel"][0] == loadings["channel"][0] == f"'=0{TAG}"
    assert coupling["p_value"][0] == pytest.approx(run.metrics["groups"]["p_value"])
    assert loadings.columns[1:].tolist() == list(run.model.state_names_)
    assert set(pd.read_csv(folder / "features.csv")["arm"]) == {"'@control", "<b>ill"}


def test_plot_labels_hold_names_as_they_are(report):
    assert r"&lt;b&gt;電圧 $\frac{$" in unquote(report.read_text(encoding="utf-8"))


def test_an_earlier_report_is_kept(fitted, report):
    with pytest.raises(pf.DataError, match="already holds report"):
        write_report(*fitted[:2], report)


def test_the_first_lines_say_who_wins(found):
    scores = found.evaluation

    def verdict(forecast, gap):
        tasks = {
            name: replace(
                task, errors={"model": error, "neighbours": 0.5}, rival="neighbours", ratio_range=None
            )
            for (name, task), error in zip(scores.tasks.items(), (forecast, gap), strict=True)
        }
        return summary(replace(found, evaluation=replace(scores, tasks=tasks)))[2]

    assert verdict(0.25, 0.4).startswith("The model beats") and "50% below" in verdict(0.25, 0.4)
    assert verdict(0.25, 0.6).startswith("A plain baseline beats the model at filling gaps.")
    assert "20% above" in verdict(0.25, 0.6) and "3 times" in verdict(1.5, 0.4)
    assert "not scored" in summary(replace(found, evaluation=None))[2]


def test_the_first_lines_name_the_noise_and_count_the_censored_values(found):
    flags = np.zeros(found.data.values.shape, int)
    flags[:3, 1] = 1
    words = " ".join(summary(replace(found, data=found.data.with_values(found.data.values, censoring=flags))))
    assert "The noise is normal" in words and "For 3 values, only a limit is known" in words


def test_the_codes_are_the_models_own(fitted, found):
    model, data, _ = fitted
    np.testing.assert_allclose(found.codes, model.transform(data))


def test_the_encoded_state_is_the_one_like_the_channel_shown(found):
    voltage, recovery, trait = found.paths.values.T
    paths = found.paths.with_values(np.column_stack([1000 * recovery, -voltage, trait]))
    state, correlation = replace(found, paths=paths).state_like(CHANNEL)
    assert state == paths.channels[1] and correlation < -0.9


def test_columns_that_the_model_lacks_are_not_reported_on(fitted, found):
    model, data, scores = fitted
    others = np.random.default_rng(0).normal(size=(len(data.values), 2))
    wider = data.with_values(np.hstack([others, data.values[:, ::-1]]), ["a", "b", *data.channels[::-1]])
    assert summary(examine(model, wider, evaluation=scores)) == summary(found)


def test_a_mean_of_the_series_that_are_left_is_called_so(fitted, found, monkeypatch):
    model, data, _ = fitted
    field = model.field_
    field.time_dependent = True
    monkeypatch.setattr(type(model), "field_", field)
    assert "have ended" not in " ".join(summary(found))
    shorter = data.take_rows((data.row_times < 10) | (data.series_index % 5 < 3))
    assert "By then 40% of the series have ended" in " ".join(summary(replace(found, sample=shorter)))


def test_the_page_stays_small_for_100_000_series(fitted):
    model, data, scores = fitted
    found = examine(model, data, group=TAG, evaluation=scores)
    many = np.arange(100_000) % len(data)
    short = data.take_rows(data.row_times < 5)[many]
    paths = found.paths.take_rows(data.row_times < 5)[many]
    large = replace(found, data=short, sample=short, paths=paths, codes=found.codes[many])
    html = page(large)
    assert "Read 100,000 series" in html and len(html.encode()) < 2.5e6


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.012345, "0.0123"), (999.7, "1000"), (2024.2, "2024"), (1.7e9, "1,700,000,000"), (2e-7, "2e-07")],
)
def test_numbers(value, text):
    assert number(value) == text


def test_in_a_browser_each_plate_is_drawn_with_its_odd_wells_and_what_was_skipped(tmp_path):
    rng, times = np.random.default_rng(0), np.linspace(0, 10, 21)
    wells = [f"{row}{column}" for row in "ABC" for column in range(1, 7)]
    values = rng.normal(1, 0.05, (36, 1)) / (1 + np.exp(5 - times)) + rng.normal(0, 0.01, (36, 21))
    values[25, 12:] -= 0.5
    for day, block in zip(("mon", "tue"), np.split(values, 2), strict=True):
        table = pd.DataFrame(block.T, pd.Index(times, name="Time"), wells)
        (tmp_path / f"{day}.csv").write_text("Reader 7\n\n" + table.to_csv())
    pd.DataFrame({"well": wells, TAG: [TAG, "ko"] * 9}).to_csv(tmp_path / "map.csv", index=False)
    data = pf.read(tmp_path, join=tmp_path / "map.csv")
    model = pf.PopulationModel(recipe="curves").fit(data.select(exclude="tue/B2"))
    with opened(write_report(model, data, tmp_path / "report.html")) as tab:
        plates = tab.locator("section").first
        assert "outlined in orange: tue/B2." in plates.inner_text() and plates.locator("img").count() == 2
        assert "Skipped what is above line 3." in tab.inner_text("body")

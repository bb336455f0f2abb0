"""A folder holds one run, and no run takes a file that is not its own."""

import pytest

from popfield.base.errors import DataError
from popfield.workflows.output import RUNS, claim_folder, clear_earlier_run


@pytest.mark.parametrize("earlier", RUNS)
@pytest.mark.parametrize("kind", ["fit", "compare"])
def test_an_earlier_run_goes_whole_and_only_when_asked(tmp_path, earlier, kind):
    for name in (*RUNS[earlier], "notes.txt"):
        (tmp_path / name).touch()
    with pytest.raises(DataError, match="already holds"):
        claim_folder(tmp_path, kind, inputs=(), overwrite=False)
    with pytest.raises(DataError, match="one of the inputs"):
        claim_folder(tmp_path, kind, inputs=[tmp_path / RUNS[earlier][0]], overwrite=True)
    clear_earlier_run(claim_folder(tmp_path, kind, inputs=(), overwrite=True), kind)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_file_that_is_only_named_like_a_result_stays(tmp_path):
    (tmp_path / "trials.csv").touch()
    clear_earlier_run(claim_folder(tmp_path, "fit", inputs=[tmp_path / "trials.csv"], overwrite=False), "fit")
    assert (tmp_path / "trials.csv").exists()


def test_an_earlier_fits_tables_are_cleared_and_the_users_own_are_kept(tmp_path):
    for name in ("report.html", "group_means.csv", "parameters.csv"):
        (tmp_path / name).write_text("")
    (tmp_path / "metrics.json").write_text('{"tables": ["group_means.csv", "../other.csv"]}')
    with pytest.raises(DataError, match="one of the inputs"):
        claim_folder(tmp_path, "fit", inputs=[tmp_path / "parameters.csv"], overwrite=True)
    clear_earlier_run(tmp_path, "fit")
    assert [path.name for path in tmp_path.iterdir()] == ["parameters.csv"]

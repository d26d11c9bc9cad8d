import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mpjax.errors import InputError
from mpjax.study.reports import report
from tests.study.synthetic import write_run

ALONE = """
import sys
import matplotlib
before = dict(dict.items(matplotlib.rcParams))
from mpjax.study.reports import report
report(sys.argv[1])
assert before == dict(dict.items(matplotlib.rcParams))
loaded = [name for name in sys.modules if name.startswith(("flax", "orbax", "mpjax.training"))]
assert not loaded and "matplotlib.pyplot" not in sys.modules, loaded
"""


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A study and its report, which a fresh process has written without the trainer or pyplot."""
    study = tmp_path_factory.mktemp("study")
    for seed in range(2):
        write_run(study / f"control{seed}", seed=seed, nll=2.0 + seed)
        write_run(study / f"alpha{seed}", seed=seed, alpha=4.0)
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-W", "error", "-c", ALONE, study], cwd=root, check=True)
    return study


def test_a_report_links_its_files_and_needs_no_trainer(reported):
    written = files(reported)
    links = re.findall(r"\]\(([^#)]+)\)", written.pop("report.md").decode())
    assert sorted(links) == sorted(written) == ["curves-alpha.png", "reliability-alpha.png", "results.csv"]
    assert all(len(content) < 300_000 for content in written.values())


def test_the_same_runs_give_the_same_files_anywhere(reported, tmp_path):
    moved = shutil.copytree(reported, tmp_path / "moved")
    before, out = files(moved), tmp_path / "new" / "out"
    assert report(str(moved), out) == out / "report.md"
    assert files(out) == files(moved) == before


def test_a_rerun_removes_its_own_stale_figures_only(reported, tmp_path):
    out = shutil.copytree(reported, tmp_path / "out")
    shutil.copy(out / "curves-alpha.png", out / "kept.png")
    (out / "curves-mine.png").write_bytes(b"the user's")
    write_run(tmp_path / "run", stop_after=1)
    write_run(tmp_path / "run" / "other", stop_after=0, fingerprint="other")
    report(tmp_path / "run", out)
    names = sorted(path.name for path in out.glob("*.png"))
    assert names == ["curves-mine.png", "data1-curves-cross-entropy.png", "kept.png"]


def read_csv(folder):
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        return {row["folder"]: row for row in csv.DictReader(file)}


def test_the_csv_has_a_row_a_run(reported):
    rows = read_csv(reported)
    assert list(rows) == ["alpha0", "alpha1", "control0", "control1"]
    expected = {"method": "cross-entropy", "seed": "1", "dropout": "0.0", "activation_size_1": "9.0"}
    expected |= {"test_nll_paper": "3.0", "test_nll_temperature": "0.8", "temperature_at_limit": "False"}
    assert expected.items() <= rows["control1"].items()


def test_the_csv_holds_no_formula(tmp_path):
    for name in ("=1+1", "+a", "-b", " @c", "d\r=e"):
        write_run(tmp_path / name, data="=cmd()", stop_after=0)
    (tmp_path / "-b" / "config.json").write_text("{")
    report(tmp_path)
    rows = read_csv(tmp_path)
    assert {name: row["status"] for name, row in rows.items()} == {
        "' @c": "unfinished",
        "'+a": "duplicate",
        "'-b": "damaged",
        "'=1+1": "duplicate",
        r"d\r=e": "duplicate",
    }
    assert rows["'+a"]["data"] == "'=cmd()"


def test_bad_input_writes_nothing(reported, tmp_path):
    with pytest.raises(InputError, match="holds no run"):
        report(tmp_path, tmp_path / "out")
    assert not any(tmp_path.iterdir())
    with pytest.raises(InputError, match="is a file"):
        report(reported, reported / "report.md")


@pytest.mark.parametrize("name", ["report.md", "results.csv"])
def test_a_users_file_is_not_replaced(reported, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not written by mpjax"):
        report(reported, tmp_path)
    assert files(tmp_path) == {name: b"mine"}


def test_what_a_run_logs_does_not_set_it_apart(tmp_path):
    write_run(tmp_path / "a", seed=0, log_test=False)
    write_run(tmp_path / "b", seed=1, curve_size=10)
    report(tmp_path)
    assert {row["setting"] for row in read_csv(tmp_path).values()} == {"cross-entropy"}

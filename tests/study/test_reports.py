import csv
import errno
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from mpjax import data
from mpjax.errors import InputError
from mpjax.study import report
from mpjax.study.reports.gallery import Gallery, is_our_figure
from tests.study.synthetic import users_objective, write_comparison, write_run

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ALONE = """
import sys
import matplotlib
before = dict(dict.items(matplotlib.rcParams))
from mpjax.study import report
report(sys.argv[1])
assert before == dict(dict.items(matplotlib.rcParams))
loaded = [name for name in sys.modules if name.startswith(("flax", "orbax", "mpjax.training"))]
assert not loaded and "matplotlib.pyplot" not in sys.modules, loaded
"""


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A study and its report, which a fresh process has written without the trainer or pyplot."""
    study = tmp_path_factory.mktemp("study")
    for seed in range(2):
        write_run(study / f"control{seed}", seed=seed, nll=2.0 + seed)
        write_run(study / f"alpha{seed}", seed=seed, alpha=4.0)
    subprocess.run([sys.executable, "-W", "error", "-c", ALONE, study], cwd=ROOT, check=True)
    return study


def test_a_report_links_its_files_and_needs_no_trainer(reported):
    written = files(reported)
    links = re.findall(r"\]\(([^#)]+)\)", written.pop("report.md").decode())
    drawn = ["curves-alpha.png", "reliability-alpha.png"]
    assert sorted(links) == sorted(written) == [*drawn, "results.csv", "results.tex"]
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
    expected = {
        "method": "cross-entropy",
        "seed": "1",
        "replicate": "1",
        "dropout": "0.0",
        "activation_size_1": "9.0",
    }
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
    with pytest.raises(InputError, match=r"'L2'.*'cross-entropy', 'α'"):
        report(reported, tmp_path, control="L2")
    with pytest.raises(InputError, match="--format"):
        report(reported, tmp_path, format="gif")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["report.md", "results.csv", "results.tex", "verdicts.csv", "curves-alpha.png"]
)
def test_a_users_file_is_not_replaced(reported, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not written by mpjax"):
        report(reported, tmp_path)
    assert files(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_report_that_is_cut_off_leaves_the_earlier_one_and_can_be_rerun(
    reported, tmp_path, monkeypatch, error
):
    monkeypatch.setattr("mpjax.study.reports.gallery._encode", lambda *_: b"by mpjax report")
    out = shutil.copytree(reported, tmp_path / "out")
    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(os, "fsync", Mock(side_effect=error))
        report(out)
    assert files(out) == files(reported)
    report(out)
    assert files(out)["curves-alpha.png"] == b"by mpjax report"


def test_a_users_figure_named_like_the_winners_is_kept(tmp_path):
    write_comparison(tmp_path / "study", {"poly": 0.2, "cross-entropy": 0.3})
    Image.new("L", (4, 4)).save(tmp_path / "curves-winners.png")
    before = files(tmp_path)
    with pytest.raises(InputError, match=r"curves-winners\.png: was not written by mpjax"):
        report(tmp_path / "study", tmp_path)
    assert files(tmp_path) == before


def test_what_a_run_logs_does_not_set_it_apart(tmp_path):
    write_run(tmp_path / "a", seed=0, log_test=False, stop_after=0)
    write_run(tmp_path / "b", seed=1, curve_size=10, stop_after=0)
    report(tmp_path)
    assert {row["setting"] for row in read_csv(tmp_path).values()} == {"cross-entropy"}


@pytest.mark.parametrize(("format", "opening"), [("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_a_vector_figure_is_signed_and_the_same_each_time(tmp_path, format, opening):
    def draw():
        figure = Figure(figsize=(1, 1))
        figure.subplots().plot([0, 1], marker="o")
        return figure

    gallery = Gallery(format)
    for _ in range(2):
        gallery.add("overview", "", draw)
    gallery.save(tmp_path)
    first, second = files(tmp_path).values()
    assert first == second and first.startswith(opening) and is_our_figure(tmp_path / f"overview.{format}")
    assert b"CreationDate" not in first and b"dc:date" not in first


def test_another_format_replaces_the_figures_and_is_linked(reported, tmp_path):
    out = shutil.copytree(reported, tmp_path / "out")
    write_run(tmp_path / "run", stop_after=1, **users_objective("a/../b", weight=1))
    text = report(tmp_path / "run", out, format="pdf", control="A b").read_text()
    assert set(files(out)) == {"curves-a-b.pdf", "report.md", "results.csv", "results.tex"}
    assert "\n[Loss and accuracy by epoch: a/../b](curves-a-b.pdf)" in text
    assert read_csv(out)["run"]["objective"] == "a/../b(weight=1)"


def test_a_comparison_is_reported_before_the_run_folders_beside_it(tmp_path):
    write_comparison(tmp_path, {"poly": 0.2, "cross-entropy": 0.3})
    write_run(tmp_path / "earlier", stop_after=0)
    subprocess.run([sys.executable, "-W", "error", "-c", ALONE, tmp_path], cwd=ROOT, check=True)
    written = files(tmp_path)
    text = written.pop("report.md").decode()
    assert set(re.findall(r"\]\(([^#)]+)\)", text)) == set(written)
    assert {"overview.png", "step-sizes.png", "curves-winners.png", "reliability-winners.png"} < set(written)
    assert "poly beats" in text.partition("\n| ")[0] and text.count("No verdict") == 1

    rows = pd.read_csv(tmp_path / "results.csv")
    assert rows["folder"].iloc[-1] == "earlier" and rows["role"][:-1].notna().all()  # no winner comes twice
    (nll,) = pd.read_csv(tmp_path / "verdicts.csv").query("metric == 'nll'").itertuples()
    assert (nll.control, nll.difference, nll.verdict) == ("cross-entropy", pytest.approx(-0.11), "beats")

    report(tmp_path / "earlier", tmp_path)  # it knows all those files for its own
    assert set(files(tmp_path)) == {"report.md", "results.csv", "results.tex"}


def test_the_files_of_an_earlier_release_are_replaced(tmp_path):
    write_run(tmp_path / "run", stop_after=0)
    (tmp_path / "report.md").write_text("# Study report\n\nRuns: 1 finished.")
    (tmp_path / "results.csv").write_text("folder,status,note,method,setting,seed,epochs_done\n")
    (tmp_path / "results.tex").write_text("% Written by mpjax report. It needs \\usepackage{booktabs}.\n")
    assert "1 unfinished" in report(tmp_path).read_text()


def test_a_report_inside_the_data_is_never_read_as_a_class(tmp_path):
    for name, index in itertools.product(("cat", "dog"), range(3)):
        (tmp_path / "pets" / name).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((4, 4), 50).save(tmp_path / "pets" / name / f"{index}.png")
    write_run(tmp_path / "run", data=str(tmp_path / "pets"), stop_after=1)
    report(tmp_path / "run", tmp_path / "pets" / "reports" / "first")
    assert list(data.load(tmp_path / "pets").class_names) == ["cat", "dog"]
    with pytest.raises(InputError, match="is part of the data"):
        report(tmp_path / "run", tmp_path / "pets" / "cat")

"""Comparisons that version 0.2.0 stored, in format 3: one that finished, and one that was killed."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from mpjax.errors import InputError
from mpjax.study import report, verdicts
from mpjax.study.reports.gallery import Gallery
from tests.study.synthetic import write_run

STORED = Path(__file__).with_name("format-3")
TABLES = ("results.csv", "verdicts.csv")
VERDICT = (
    "**On digits, α cannot be told from the best control, dropout, in NLL:** 2.093 against 2.108 for "
    "dropout, a difference of -0.015 (-0.083 to +0.053); the search of α and dropout was cut short"
)
NO_VERDICT = "**No verdict:** the trials on digits are unfinished; run the same compare again."


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(Gallery, "save", lambda self, folder: None)
    return shutil.copytree(STORED / "finished", tmp_path / "study")


def tables(folder):
    return [(folder / name).read_bytes() for name in TABLES]


def as_released(sheet, released):
    """The sheet's bytes, without the columns that were added at the end since."""
    added = sheet.splitlines()[0].count(b",") - released.splitlines()[0].count(b",")
    return b"".join(line.rsplit(b",", added)[0] + b"\n" for line in sheet.splitlines())


def edit(path, old, new):
    assert old.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def ended_trials(folder):
    rows = pd.read_csv(folder / "results.csv", dtype=str).query("status != 'unfinished'")
    rows = rows.drop(columns=["cut_short", "folder", "winner", "condition", "fixed"], errors="ignore")
    return rows.set_index("trial").sort_index().sort_index(axis=1)


def test_a_finished_comparison_keeps_its_verdicts_and_loses_nothing(study, tmp_path, monkeypatch):
    monkeypatch.setattr(verdicts, "decide", lambda *_: "beats")
    results, judged = tables(study)
    for out in (tmp_path / "out", study, study):
        assert VERDICT in report(study, out).read_text()
        # The fixture has no `winners/`, so that column alone changes.
        assert as_released(tables(out)[0], results) == re.sub(rb"winners/[\w-]+", b"", results)
        assert as_released(tables(out)[1], judged) == judged


def test_names_like_formulas_and_run_folders_beside_it_survive_any_number_of_reports(study):
    for name in TABLES:
        edit(study / name, ",GCE,", ",'=GCE,")
    edit(study / "trials" / "plan.json", '"GCE"', '"=GCE"')
    write_run(study / "beside")
    text, first = report(study).read_text(), tables(study)
    assert "| =GCE |" in text and first[0].count(b",'=GCE,") == 6 and first[0].count(b"beside") == 1
    assert report(study).read_text() == text and tables(study) == first
    assert VERDICT in text and b",'=GCE," in first[1]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("verdicts.csv", None, None),
        ("results.csv", "GCE,0.06,finished", "GCE,0.06,unfinished"),
        ("trials/plan.json", '"cap": 3', '"cap": 9'),
        ("trials/plan.json", '["nll"]', '["accuracy"]'),
    ],
)
def test_without_its_own_finished_tables_it_has_its_trials_but_no_verdict(study, name, old, new):
    expected = ended_trials(study)
    if old is None:
        (study / name).unlink()
    else:
        edit(study / name, old, new)
    for _ in range(2):
        assert NO_VERDICT in report(study).read_text()
        pd.testing.assert_frame_equal(ended_trials(study), expected, check_exact=True)


@pytest.mark.parametrize("is_sorted", [True, False], ids=["sorted", "lost"])
def test_its_verdicts_outlast_what_is_done_to_its_results(study, is_sorted):
    _, judged = tables(study)
    results = pd.read_csv(study / "results.csv", dtype=str)
    (study / "results.csv").unlink()
    if is_sorted:
        results.sort_values("learning_rate").to_csv(study / "results.csv", index=False)
    for _ in range(2):
        assert VERDICT in report(study).read_text() and as_released(tables(study)[1], judged) == judged


@pytest.mark.parametrize("has_stale_tables", [False, True])
def test_a_killed_comparison_lists_the_trials_that_ended(study, has_stale_tables):
    shutil.rmtree(study / "trials")
    shutil.copytree(STORED / "killed" / "trials", study / "trials")
    if not has_stale_tables:
        for name in TABLES:
            (study / name).unlink()
    (stored,) = study.glob("trials/*/rows.jsonl")
    assert NO_VERDICT in report(study).read_text() and pd.read_csv(study / "verdicts.csv").empty
    assert set(ended_trials(study).index) == {
        json.loads(line)["trial"] for line in stored.read_text().splitlines()
    }


def test_trials_that_have_all_diverged_so_far_are_still_unfinished(study):
    for name in TABLES:
        (study / name).unlink()
    edit(next(study.glob("trials/*/rows.jsonl")), '"finished"', '"diverged"')
    for _ in range(2):
        assert NO_VERDICT in report(study).read_text()


@pytest.mark.parametrize("version", [3, 4])
def test_a_plan_that_lacks_its_parts_is_named(study, version):
    (study / "trials" / "plan.json").write_text(json.dumps({"format_version": version}))
    with pytest.raises(InputError, match=r"plan\.json: is not a plan of mpjax compare"):
        report(study)

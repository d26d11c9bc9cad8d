import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt  # comes with rich
from scipy import stats

from mpjax.errors import InputError
from mpjax.study import read, report
from mpjax.study.reports import sentences
from mpjax.study.reports.gallery import Gallery
from tests.study.synthetic import users_objective, write_comparison, write_run

FLOORS = {"poly": 0.2, "cross-entropy": 0.3, "L2": 0.15}
MARKUP = r"a|b\|*c* _d_ `e` <img src=x> ![f](g) &amp; ~~h~~ $i$ #"


@pytest.fixture(autouse=True)
def no_figure_is_drawn(monkeypatch):
    monkeypatch.setattr(Gallery, "save", lambda self, folder: None)


def render(study, out=None, control=None):
    text = report(study, out, control=control).read_text()
    assert not re.search(r"\b(nan|inf|None)\b", text)
    return text


def row(text, heading, *start):
    """The other cells of the first row below the heading that starts with these."""
    lines = text.partition(f"# {heading}")[2].splitlines()
    found = next(line for line in lines if line.startswith(f"| {' | '.join(start)} |"))
    return [cell.strip() for cell in found.split("|")[1 + len(start) : -1]]


def opening(text):
    return text.partition("\n| ")[0]


def parse(text):
    return MarkdownIt().enable(["table", "strikethrough"]).parse(text)


def plain_texts(text):
    """The cells, headings and paragraphs that hold no markup."""
    inline = [token.children for token in parse(text) if token.children]
    return [parts[0].content for parts in inline if [part.type for part in parts] == ["text"]]


def test_a_comparison_opens_with_its_verdicts_and_worked_values(tmp_path):
    write_comparison(tmp_path, FLOORS, data=["digits", "tables/letter.csv"])
    text = render(tmp_path)
    assert [opening(text).count(word) for word in ("digits", "letter", "loses")] == [2, 2, 4]
    # The differences are -0.10, -0.11 and -0.12. 4.303 × 0.01 / √3 is 0.025, and (4.303 + 1.061) × it 0.031.
    expected = ["beats", "-0.110 (-0.135 to -0.085)", "0.031"]
    assert row(text, "Each difference", "letter", "NLL", "poly", "cross-entropy") == expected
    assert row(text, "Study", "Method") == ["digits", "letter"]
    assert row(text, "Study", "cross-entropy") == ["0.340 ± 0.030"] * 2
    assert row(text, "Study", "L2") == ["**0.175** ± 0.015"] * 2
    assert row(text, "Study", "poly") == ["0.230 ± 0.020 ▽"] * 2
    assert "| poly | 94.50 ± 0.50 ▽ |" in text
    assert row(text, "Data: letter", "NLL", "L2") == ["– (3×)", "0.12"]
    commands = pd.read_csv(tmp_path / "results.csv").query("winner == 'nll accuracy'")["command"]
    winner = r"mpjax train --data tables/letter.csv .*--objective L2 .*--learning-rate 0.12 --seed 2"
    assert len(commands) == 18 and commands.str.fullmatch(winner).sum() == 1 and "mpjax train" not in text


def test_the_lines_that_compare_prints_are_the_reports_opening(tmp_path):
    write_comparison(tmp_path, FLOORS)
    lines = list(sentences.verdicts(read(tmp_path).judgement))
    assert lines[0] == (
        "On digits, poly loses to the best control, L2, in NLL: "
        "0.230 against 0.175 for L2, a difference of +0.055 (+0.043 to +0.067)."
    )
    assert render(tmp_path).replace("**", "").split("\n\n")[2:4] == lines


def test_the_verdict_comes_first_and_terms_are_defined_before_any_table(tmp_path):
    write_comparison(tmp_path / "comparison", FLOORS, replicates=1)
    write_run(tmp_path / "run")
    for study, terms in {"comparison": ["NLL", "controls", "replicate"], "run": ["NLL", "control"]}.items():
        text = opening(render(tmp_path / study))
        verdict = text.split("\n\n")[2 if study == "comparison" else 1]  # after the experiment
        assert verdict.startswith("**") and all(f"*{term}*" in text for term in terms)


def test_the_opening_speaks_of_the_control_that_is_named(tmp_path):
    write_comparison(tmp_path, FLOORS)
    text = opening(render(tmp_path, control="Cross entropy"))
    assert "beats cross-entropy" in text and "L2" not in text
    with pytest.raises(InputError, match="'poly' is no control"):
        render(tmp_path, control="poly")


@pytest.mark.parametrize("alpha", [1.0, 2.0])
def test_only_alpha_has_the_papers_readouts(tmp_path, alpha):
    write_comparison(tmp_path / "comparison", FLOORS, alpha=alpha, replicates=1)
    write_run(tmp_path / "run", alpha=alpha)
    for text in (render(tmp_path / "comparison"), render(tmp_path / "run")):
        assert ("skeleton" in text) == ("paper" in text) == (alpha != 1)
    assert ("no temperature" in text) == (alpha == 1)


@pytest.mark.parametrize("ended", [0, 2])
def test_an_unfinished_comparison_has_no_verdict(tmp_path, ended):
    write_comparison(tmp_path, FLOORS, ended=ended)
    text = render(tmp_path)
    assert opening(text).count("**No verdict") == 1 and "overview" not in text
    assert int(row(text, "The search", "digits", "poly")[-1]) > 0
    assert len((tmp_path / "verdicts.csv").read_text().splitlines()) == 1


def test_failed_trials_are_counted_and_their_note_is_shown(tmp_path):
    write_comparison(tmp_path, FLOORS | {"wild": None})
    text = render(tmp_path)
    assert row(text, "The search", "digits", "wild") == ["0", "18", "0", "0"]
    assert re.search(r"^- .*wild failed to train", text, re.MULTILINE)


def test_a_comparisons_names_stay_text(tmp_path):
    name = f"{MARKUP}\n```\n# j"
    write_comparison(tmp_path, {"poly": 0.2, name: 0.3}, data=[MARKUP], replicates=1, label=MARKUP)
    text = report(tmp_path).read_text()
    assert {MARKUP, f"Data: {MARKUP}", name.replace("\n", r"\n")} <= set(plain_texts(text))
    assert "<img" not in text and not [token for token in parse(text) if token.type == "fence"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_tables_of_six_data_sets_compile_and_fit_a_page(tmp_path):
    data = ["digits", "größe_é", "数据集", "long" * 25, r"\stop & 5% ^{", "[ΑΩς]"]
    floors = {
        "a_long_name_for_a_loss_with_ε_数": 0.1,
        "label smoothing": 0.2,
        "L2": 0.2,
        "ñ #$~": 0.4,
        "[": 1,
    }
    write_comparison(tmp_path, floors, data=data, replicates=2)
    report(tmp_path)
    table = (tmp_path / "results.tex").read_text(encoding="ascii")
    assert table.count(r"\begin{tabular}") == 3 and "digits" in table and r"\varepsilon" in table
    page = r"""\documentclass{article}\usepackage{booktabs}\begin{document}\input{results}\end{document}"""
    (tmp_path / "page.tex").write_text(page)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and not re.search("Overfull|too large", done.stdout), done.stdout


def test_a_sweeps_tables_hold_worked_values(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"a{seed}", seed=seed, nll=3.0, fitted_nll=1.0, curve_size=20)
        scores = {"nll": 1.0 + seed, "accuracy": 0.61 + seed / 100, "at_limit": seed == 1}
        write_run(tmp_path / f"b{seed}", seed=seed, alpha=2.0, curve_size=20, **scores)
    write_run(tmp_path / "a3", seed=3, nll=7.0, curve_size=20)
    text = render(tmp_path)
    paper = row(text, "Paper's", "α")
    assert paper[1:4] == ["3", "62.00 ± 1.00", "2.000 ± 1.000"]
    assert paper[-3:] == ["+2.00 (-0.48 to +4.48)", "-1.000 (-3.484 to +1.484)", "+1.000 (-1.484 to +3.484)"]
    assert row(text, "Paper's", "cross-entropy")[-3:] == ["–"] * 3
    assert row(text, "Skeleton", "α")[3] == "4.000 ± 2.000"
    assert row(text, "Fitted", "α", r"α = 2 † \*")[-1] == "-0.200 (-0.200 to -0.200)"
    assert "20 of the 100 test examples" in text


def test_differences_are_paired_by_seed_as_in_scipy(tmp_path):
    ours, theirs = np.random.default_rng(0).uniform(size=(2, 6))
    for seed in range(5):
        write_run(tmp_path / f"a{seed}", seed=seed, fitted_nll=theirs[seed])
    for seed in range(1, 6):
        write_run(tmp_path / f"b{9 - seed}", seed=seed, alpha=2.0, nll=ours[seed])
    low, high = stats.ttest_rel(ours[1:5], theirs[1:5]).confidence_interval(0.95)
    assert row(render(tmp_path), "Paper's", "α")[-1].endswith(f"({low:+.3f} to {high:+.3f})")


def test_every_setting_is_paired_with_the_control_that_is_named(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"plain{seed}", seed=seed, nll=9.0)
        write_run(tmp_path / f"l2{seed}", seed=seed, weight_decay=0.1, nll=3.0)
        write_run(tmp_path / f"best{seed}", seed=seed, alpha=2.0)
        write_run(tmp_path / f"other{seed}", seed=seed, alpha=4.0, nll=1.0 + seed, validation_nll=2.0)
    text = render(tmp_path, control="L2")
    assert row(text, "Paper's", "α", r"α = 2 \*")[-2] == "-2.000 (-2.000 to -2.000)"
    assert row(text, "Paper's", "α", "α = 4")[-2] == "-1.000 (-3.484 to +1.484)"


def test_a_sweep_has_no_verdict_and_says_whose_step_size_was_not_searched(tmp_path):
    for step_size, nll in {0.01: 0.9, 0.02: 0.5, 0.04: 0.7}.items():
        write_run(tmp_path / f"a{step_size}", learning_rate=step_size, fitted_validation_nll=nll)
        write_run(
            tmp_path / f"b{step_size}", learning_rate=step_size, fitted_validation_nll=-nll, dropout=0.1
        )
    write_run(tmp_path / "c", weight_decay=0.1)
    text = opening(render(tmp_path))
    unsearched, edge = re.findall("^- .*", text, re.MULTILINE)
    assert "**No verdict:" in text and "mpjax compare" in text and "cross-entropy" not in text
    assert "L2" in unsearched and "dropout" in edge and "0.01" in edge


def test_a_stored_comparison_gives_the_scores_that_its_release_gave(tmp_path):
    text = render(Path(__file__).with_name("format-2"), tmp_path)
    best = "L2: weight decay 0.011"
    assert row(text, "Study", "digits", "Accuracy (%)", best) == ["82.45 ± 0.00", "control"]
    assert row(text, "Study", "digits", "NLL, fitted temperature", best)[0] == "0.535 ± 0.000"
    assert row(text, "Study", "digits", "Accuracy (%)", "α = 4")[1] == "+0.28 (+0.28 to +0.28)"
    assert row(text, "Study", "digits", "NLL, fitted temperature", "α = 4")[1] == "-0.009 (-0.009 to -0.009)"


def test_a_stored_comparison_chooses_on_its_tuning_seeds_and_scores_on_the_others(tmp_path):
    plan = {"trials": {"mine": ["2-0", "4-0"], "L2": ["l2-0"]}, "tuning_seeds": [0], "fresh_seeds": [1]}
    (tmp_path / "comparison.json").write_text(json.dumps(plan))
    for name, validation, test in [
        ("2-0", 0.5, 9.0),
        ("4-0", 0.6, 9.0),
        ("2-1", 5.0, 1.0),
        ("4-1", 0.1, 2.0),
    ]:
        scores = {"fitted_validation_nll": validation, "nll": test}
        write_run(tmp_path / name, alpha=float(name[0]), seed=int(name[2]), **scores)
    text = render(tmp_path)
    assert "unfinished" in opening(text) and "mine: α" not in text
    for seed in range(2):
        write_run(tmp_path / f"l2-{seed}", weight_decay=0.1, seed=seed, nll=3.0)
    text = render(tmp_path)
    assert "unfinished" not in opening(text)
    assert row(text, "Study", "digits", "NLL, paper's readout", "mine: α = 2")[0] == "1.000"
    assert row(text, "Paper's", "mine")[-3:-1] == ["+0.00", "-2.000"]


def test_a_large_method_is_drawn_in_parts(tmp_path):
    for alpha in range(1, 11):
        write_run(tmp_path / str(alpha), alpha=alpha)
    drawn = re.findall(r"\(curves-(.*)\.png\)", render(tmp_path))
    assert drawn == ["alpha-part-1", "alpha-part-2"]


def test_a_score_is_shown_where_a_run_has_it_and_one_seed_has_no_spread(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", alpha=2.0, nll=0.75, extra={"balanced_accuracy": 0.25})
    text = render(tmp_path)
    cells = [row(text, "Paper's", start)[3] for start in ("Method", "cross-entropy", "α")]
    assert cells == ["Balanced accuracy (%)", "–", "25.00"]
    assert row(text, "Paper's", "α")[-3:-1] == ["+0.00", "-0.250"] and not re.search(r"\d ±", text)


def test_runs_that_are_left_out_are_listed(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "copy")
    write_run(tmp_path / "blown", seed=1, stop_after=1, diverged=True)
    write_run(tmp_path / "begun", alpha=2.0, stop_after=0)
    write_run(tmp_path / "broken", seed=2)
    (tmp_path / "broken" / "summary.json").write_text("{")
    text = render(tmp_path)
    statuses = {"copy": "duplicate", "blown": "diverged", "begun": "unfinished", "broken": "damaged"}
    assert {folder: row(text, "Study", folder)[0] for folder in statuses} == statuses
    assert row(text, "Paper's", "cross-entropy", r"cross-entropy (1 diverged) \*")[0] == "1"


def test_a_damaged_folder_beside_a_comparison_is_listed(tmp_path):
    write_comparison(tmp_path, FLOORS, replicates=1)
    write_run(tmp_path / "broken")
    (tmp_path / "broken" / "config.json").write_text("{")
    assert row(render(tmp_path), "Run folders outside", "broken")[0] == "damaged"


def test_what_cannot_be_compared_is_explained(tmp_path):
    for alpha in (2.0, 4.0):
        write_run(tmp_path / f"a{alpha}", alpha=alpha, fingerprint="1", validated=False, log_test=False)
        write_run(tmp_path / f"b{alpha}", alpha=alpha, fingerprint="2", seed=int(alpha))
    write_run(tmp_path / "b", fingerprint="2")
    write_run(tmp_path / "b-dropout", fingerprint="2", seed=7, dropout=0.1)
    write_run(tmp_path / "c", fingerprint="3", stop_after=0)
    _, first, second, third, _ = render(tmp_path).split("\n## ")
    assert "no validation data" in first and "Fitted temperature" not in first and "--log-test" in first
    assert "share no finished seed" in second and row(second, "Paper's", "dropout")[-1] == "–"
    assert "has no scores" in third


def test_a_sweeps_names_stay_text(tmp_path):
    write_run(tmp_path / MARKUP, data=MARKUP + "\n# j", stop_after=0)
    write_run(tmp_path / "own", data=MARKUP + "\n# j", **users_objective(MARKUP))
    assert {MARKUP, f"Curves: {MARKUP}", f"Data: {MARKUP}\\n# j"} <= set(plain_texts(render(tmp_path)))

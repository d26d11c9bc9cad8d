import re

from markdown_it import MarkdownIt  # comes with rich

from mpjax.study import document, figures, verdicts
from mpjax.study.results import load
from tests.study.synthetic import own, write_run


def render(study, control=None):
    """The report's text, with no figure drawn."""
    results = load(study)
    sections = []
    for group in results.groups:
        verdict = verdicts.judge(group, control)
        baseline = control or document.default_control(group, verdict)
        plates = [document.Plate(each, "a.png", None) for each in figures.families(group, baseline)]
        sections.append(document.Section(group, verdict, baseline, "b.png", plates))
    text = document.render(results, sections)
    assert not re.search(r"\b(nan|inf|None)\b", text)
    return text


def row(text, heading, start):
    lines = text.partition(f"# {heading}")[2].splitlines()
    return next(line for line in lines if line.startswith(f"| {start} |")).strip("| ").split(" | ")


def test_the_tables_hold_worked_values(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"a{seed}", seed=seed, nll=3.0, fitted_nll=1.0, curve_size=20)
        scores = {"nll": 1.0 + seed, "accuracy": 0.61 + seed / 100, "at_limit": seed == 1}
        write_run(tmp_path / f"b{seed}", seed=seed, alpha=2.0, curve_size=20, **scores)
    write_run(tmp_path / "a3", seed=3, nll=7.0, curve_size=20)
    text = render(tmp_path)
    assert row(text, "Both under", "α")[3:] == [
        "seeds 0, 1, 2",
        "62.00 vs 60.00",
        "2.000 vs 3.000",
        "+2.00 (-0.48 to +4.48)",
        "-1.000 (-3.484 to +1.484)",
    ]
    assert row(text, "The paper's readout against", "α")[-1] == "+1.000 (-1.484 to +3.484)"
    assert row(text, "Both with", "α")[1::6] == ["α = 2 †", "-0.200 (-0.200 to -0.200)"]
    assert row(text, "Paper's", "α = 2")[1:4] == ["3", "62.00 ± 1.00", "2.000 ± 1.000"]
    assert row(text, "Skeleton", "α = 2")[3] == "4.000 ± 2.000"
    assert row(text, "Fitted", "α = 2 †")[-1] == "1.333 ± 1.155"
    assert row(text, "Activation", "α = 2")[2:] == ["6.000 ± 3.000", "0.500 ± 0.000"]
    assert "a subset, 20 of the 100 test examples" in text


def test_every_setting_is_paired_with_the_control_that_is_named(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"plain{seed}", seed=seed, nll=9.0)
        write_run(tmp_path / f"l2{seed}", seed=seed, weight_decay=0.1, nll=3.0, fitted_nll=1.0)
        write_run(tmp_path / f"best{seed}", seed=seed, alpha=2.0)
        write_run(tmp_path / f"other{seed}", seed=seed, alpha=4.0, nll=1.0 + seed, validation_nll=2.0)
    text = render(tmp_path, "L2")
    assert row(text, "Both under", "α")[5] == "1.000 vs 3.000"
    assert row(text, "Every setting", "α = 4")[2:4] == [
        "-1.000 (-3.484 to +1.484)",
        "+1.000 (-1.484 to +3.484)",
    ]


def test_any_score_of_a_summary_is_shown_where_a_run_has_it(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", alpha=2.0, extra={"balanced_accuracy": 0.25})
    text = render(tmp_path)
    cells = [row(text, "Paper's", start)[-1] for start in ("Setting", "cross-entropy", "α = 2")]
    assert cells == ["Balanced accuracy (%)", "–", "25.00"]


def test_one_seed_gives_no_spread_and_no_interval(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", alpha=2.0, nll=0.75, body_rate_factor=4.0)
    text = render(tmp_path)
    assert row(text, "Both under", "α")[-2:] == ["+0.00", "-0.250"]
    assert "±" not in text.partition("## Rules")[0] and "subset" not in text
    assert "The control was not run with body rate factor 4" in text


def test_runs_that_are_left_out_are_listed(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "copy")
    write_run(tmp_path / "blown", seed=1, stop_after=1, diverged=True)
    write_run(tmp_path / "begun", alpha=2.0, stop_after=0)
    write_run(tmp_path / "broken", seed=2)
    (tmp_path / "broken" / "summary.json").write_text("{")
    text = render(tmp_path)
    statuses = {"copy": "duplicate", "blown": "diverged", "begun": "unfinished", "broken": "damaged"}
    assert {folder: row(text, "Study", folder)[1] for folder in statuses} == statuses
    assert row(text, "Paper's", "cross-entropy (1 diverged)")[1] == "1"


def test_what_cannot_be_compared_is_explained(tmp_path):
    for alpha in (2.0, 4.0):
        write_run(tmp_path / f"a{alpha}", alpha=alpha, fingerprint="1", validated=False, log_test=False)
        write_run(tmp_path / f"b{alpha}", alpha=alpha, fingerprint="2", seed=int(alpha))
    write_run(tmp_path / "b", fingerprint="2")
    write_run(tmp_path / "b-dropout", fingerprint="2", seed=7, dropout=0.1)
    write_run(tmp_path / "c", fingerprint="3", stop_after=0)
    _, first, second, third, _ = render(tmp_path).split("\n## ")
    assert "No run of the control" in first and "none chosen: no validation data" in first
    assert "Fitted temperature" not in first and "--log-test" in first
    assert "none chosen: its settings share no finished seed" in second
    assert "The best setting of dropout shares no finished seed with the control" in second
    assert "No run on this data has finished" in third


def test_names_stay_text(tmp_path):
    name = r"a|b\|*c* _d_ `e` <img src=x> ![f](g) &amp; ~~h~~ $i$ #"
    write_run(tmp_path / name, data=name + "\n# j", stop_after=0)
    write_run(tmp_path / "own", data=name + "\n# j", **own(name))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(render(tmp_path))
    texts = [[(part.type, part.content) for part in token.children] for token in tokens if token.children]
    assert [("text", name)] in texts and [("text", f"Curves: {name}")] in texts
    assert [("text", f"Data: {name}\\n# j")] in texts

"""`judge`, on scores that were made elsewhere."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.study import judge
from mpjax.study.reports.gallery import Gallery
from tests.study.made_up import MadeUp, with_luck
from tests.study.test_report_text import MARKUP, plain_texts, row

OURS, THEIRS = np.array([0.91, 0.93, 0.92, 0.95, 0.94]), np.array([0.88, 0.89, 0.9, 0.91, 0.9])
SCORES = pd.DataFrame({"method": ["ours"] * 5 + ["base"] * 5, "seed": [*range(5)] * 2})
SCORES["accuracy"] = [*OURS, *THEIRS]
ASKED = {"candidate": "ours", "metric": "accuracy", "same_test": True}
NUMBERS = ["candidate_score", "control_score", "difference", "low", "high", "margin", "detectable"]


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr(Gallery, "save", Mock())


def verdict(frame=SCORES, **options):
    (found,) = judge(frame, **ASKED | options).itertuples()
    return found


def by_example(examples=60, gained=2):
    """On one fixed test split, ours gets so many more examples right in each replicate."""
    rows = [
        (method, replicate, f"image {number}", float(number >= 10 - gain))
        for method, gain in [("ours", gained), ("base", 0)]
        for replicate in range(3)
        for number in range(examples)
    ]
    return pd.DataFrame(rows, columns=["method", "replicate", "example", "accuracy"])


def test_scores_get_scipys_paired_interval_in_any_order_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = verdict(SCORES.sample(frac=1, random_state=0))
    low, high = stats.ttest_rel(OURS, THEIRS).confidence_interval()
    assert (found.verdict, found.control, found.replicates) == ("beats", "base", 5)
    assert (found.low, found.high, found.margin) == pytest.approx((low, high, (1 - THEIRS.mean()) / 100))
    assert "this one test split only" in found.note and not any(tmp_path.iterdir())

    drawn = verdict(same_test=False, test_share=0.2)
    assert drawn.high - drawn.low == pytest.approx((high - low) * np.sqrt(0.45 / 0.2)) and not drawn.note


@pytest.mark.parametrize("name", ["replicate", "fold"])
def test_each_seed_of_each_fold_is_a_replicate(name):
    folds = SCORES.rename(columns={"seed": name})
    repeated = pd.concat([folds.assign(seed=x, accuracy=folds["accuracy"] ** (1 + x)) for x in (0, 1)])
    numbered = repeated.assign(seed=5 * repeated["seed"] + repeated[name]).drop(columns=name)
    assert verdict(repeated).replicates == 10
    assert tuple(verdict(repeated)) == pytest.approx(tuple(verdict(numbered)))


def test_a_run_without_a_score_has_failed():
    assert verdict(SCORES.assign(accuracy=[np.nan, *SCORES["accuracy"][1:]])).verdict == "failed"


def test_a_direction_is_only_for_the_metrics_that_are_unknown():
    frame = SCORES.assign(latency=SCORES["accuracy"])
    found = judge(frame, **ASKED | {"metric": ["accuracy", "latency"], "higher_is_better": False})
    assert list(found["verdict"]) == ["beats", "loses"]


@pytest.mark.parametrize("scale", [1, 100])
def test_an_unknown_share_near_its_ceiling_keeps_a_small_margin(scale):
    frame = SCORES.assign(top1=scale * (0.9 + SCORES["accuracy"] / 10))
    assert verdict(frame, metric="top1", higher_is_better=True).verdict == "beats"


def test_leaving_one_out_does_not_make_the_margin_one_fold():
    losses = by_example(gained=10).query("replicate == 0")
    found = verdict(losses.assign(replicate=losses["example"]), same_test=False)
    assert (found.verdict, found.margin) == ("beats", 0.01)


def test_a_method_may_be_named_by_a_number():
    assert verdict(SCORES.assign(method=[1.0] * 5 + [0.5] * 5), candidate=1.0).verdict == "beats"


def test_small_scores_show_their_digits_and_a_users_report_stays(tmp_path):
    judge(SCORES.assign(loss=(1 - SCORES["accuracy"]) / 500), **ASKED | {"metric": "loss"}, out=tmp_path)
    assert "0.00014 against 0.00021" in (tmp_path / "report.md").read_text()
    (tmp_path / "report.md").write_text("# Study report for my thesis\n")
    with pytest.raises(InputError, match="was not written by mpjax"):
        judge(SCORES, **ASKED, out=tmp_path)


@pytest.mark.parametrize(
    ("name", "higher_is_better", "expected"),
    [
        ("Accuracy", None, "beats"),
        ("nll", None, "loses"),
        ("loss", None, "loses"),
        ("bleu", True, "beats"),
        ("bleu", False, "loses"),
    ],
)
def test_the_direction_is_known_by_name_or_is_given(name, higher_is_better, expected):
    frame = SCORES.rename(columns={"accuracy": name})
    assert verdict(frame, metric=name, higher_is_better=higher_is_better).verdict == expected


def test_per_cent_with_semicolons_and_decimal_commas_gives_the_same_report(tmp_path):
    SCORES.assign(accuracy=100 * SCORES["accuracy"] + 0.5).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    shares = SCORES.assign(accuracy=SCORES["accuracy"] + 0.005)
    in_per_cent = judge(tmp_path / "a.csv", **ASKED, out=tmp_path / "per cent")
    in_shares = judge(shares, **ASKED, out=tmp_path / "shares")
    np.testing.assert_allclose(in_per_cent[NUMBERS], 100 * in_shares[NUMBERS])
    for name in ("report.md", "results.tex"):
        assert (tmp_path / "per cent" / name).read_text() == (tmp_path / "shares" / name).read_text()


def test_each_examples_score_shows_how_little_two_of_60_mean():
    losses = by_example()
    means = losses.groupby(["method", "replicate"], as_index=False)["accuracy"].mean()
    assert verdict(means).verdict == "beats"
    found = verdict(losses, same_test=False)
    assert (found.verdict, found.limited_by) == ("undecided", "test examples")
    assert found.note == "by the column example, all replicates have one test split"
    with pytest.raises(InputError, match="the same examples in every replicate"):
        verdict(losses, same_test=False, test_share=0.2)
    assert verdict(by_example(gained=10), same_test=False).verdict == "beats"


def test_the_examples_of_a_group_count_once():
    losses = by_example()
    copies = pd.concat(
        [losses.assign(group=losses["example"], example=losses["example"] + x) for x in "abcd"]
    )
    assert verdict(copies).high == pytest.approx(verdict(losses).high)
    assert verdict(copies.drop(columns="group")).verdict == "beats"


def test_it_gives_the_verdict_of_compare_on_the_same_losses(tmp_path):
    results, expected = (runner := MadeUp(with_luck)).compare(tmp_path, confirm=7, metrics="nll")
    won, frames = results.dropna(subset="winner").set_index("trial"), []
    for trial in runner.trials:
        if trial.key in won.index:
            losses = {"example": trial.problem.dataset.test_units, "nll": with_luck(trial)[1]}
            frames.append(pd.DataFrame(dict(won.loc[trial.key, ["method", "replicate"]]) | losses))
    found = judge(pd.concat(frames).sample(frac=1, random_state=0), candidate="α", metric="nll")
    np.testing.assert_allclose(found[NUMBERS], expected[NUMBERS])


def test_the_command_writes_a_papers_tables_for_several_candidates_data_sets_and_conditions(tmp_path, capsys):
    third = SCORES[:5].assign(method="other", accuracy=THEIRS - 0.05)
    places = [(data, condition) for data in ("a", "b", "c") for condition in ("clean", "noisy")]
    table = pd.concat([x.assign(data=data, condition=y) for data, y in places for x in (SCORES, third)])
    table.assign(loss=1 - table["accuracy"]).to_csv(tmp_path / "scores.csv", index=False)
    flags = "--candidate ours --candidate other --metric accuracy --metric loss --test-share 0.2"
    flags += " --candidate ours --metric loss"  # typed twice, they count once
    for _ in range(2):
        assert main(["judge", str(tmp_path / "scores.csv"), *flags.split(), "--out", str(tmp_path)]) == 0
    assert "Over 3 data sets, other loses to base in loss" in capsys.readouterr().out
    verdicts, overall = (pd.read_csv(tmp_path / name) for name in ("verdicts.csv", "overall.csv"))
    assert len(verdicts) == 24 and list(overall["verdict"]) == ["beats", "loses"] * 2
    text = (tmp_path / "report.md").read_text()
    assert row(text, "Study", "Method") == [", ".join(place) for place in places]
    assert row(text, "Study", "ours") == ["**93.00** ± 1.58 △"] * 6
    assert (tmp_path / "results.tex").read_text().count(r"\multicolumn{2}") == 6


def test_users_text_stays_text(tmp_path, capsys):
    names = {"ours": "=1+1\x1b[2J", "base": MARKUP}
    frame = SCORES.replace(names).rename(columns={"accuracy": "$x_1$ & <b>"})
    pd.concat([frame.assign(data="CIFAR, noise 0.2"), frame.assign(data="NA")]).to_csv(tmp_path / "a.csv")
    flags = ["--candidate", names["ours"], "--metric", "$x_1$ & <b>", "--higher-is-better", "--same-test"]
    assert main(["judge", str(tmp_path / "a.csv"), *flags, "--out", str(tmp_path / "out")]) == 0
    text = (tmp_path / "out/report.md").read_text()
    assert "\x1b" not in text + capsys.readouterr().out and "<b>" not in text
    assert {MARKUP, "$x_1$ & <b>", "CIFAR, noise 0.2", "NA"} <= set(plain_texts(text))
    assert pd.read_csv(tmp_path / "out/verdicts.csv")["candidate"][0].startswith("'=")
    assert r"\$x\_" in (tmp_path / "out/results.tex").read_text(encoding="ascii")


def with_cell(column, value, frame=SCORES):
    return frame.assign(**{column: [*frame[column][:-1], value]})


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (SCORES.drop(columns="method"), {}, "has no column 'method'; its columns are 'seed', 'accuracy'"),
        (SCORES.drop(columns="seed"), {}, "has no column 'replicate'"),
        (SCORES, {"metric": "acc"}, "has no column 'acc'"),
        (SCORES, {"metric": []}, "at least one --metric"),
        (SCORES, {"candidate": "mine"}, "has no method 'mine'; --candidate must be among 'ours', 'base'"),
        (SCORES, {"candidate": ["ours", "base"]}, "add the scores of a control"),
        (SCORES[:0], {}, "has no method 'ours'"),
        (SCORES[:-1], {}, "lacks the score of seed '4', method 'base'"),
        (by_example()[1:], {}, "lacks the score of replicate '0', example 'image 0', method 'ours'"),
        (with_cell("seed", 3), {}, "row 10 repeats the score of method 'base', seed '3'"),
        (with_cell("method", None), {}, "row 10, column 'method' is empty"),
        (with_cell("accuracy", 90), {}, "in per cent in places"),
        (SCORES, {"higher_is_better": False}, "is known to point the other way"),
        (by_example().query("replicate > 0 or example != 'image 59'"), {"same_test": False}, "same examples"),
        (with_cell("accuracy", np.inf), {}, "row 10, column 'accuracy' holds 'inf'"),
        (with_cell("accuracy", "90%"), {}, "row 10, column 'accuracy' holds '90%'"),
        (with_cell("accuracy", "0,9"), {}, "use one decimal mark"),
        (with_cell("group", "other", by_example().assign(group="one")), {}, "another `group`"),
        (SCORES.assign(bleu=1), {"metric": "bleu"}, "--higher-is-better or --lower-is-better"),
        (SCORES, {"same_test": False}, "give --same-test"),
        (SCORES, {"test_share": 0.2}, "cannot go with --same-test"),
        (SCORES, {"same_test": False, "test_share": 20}, "between 0 and 1"),
        (SCORES, {"margin": -1}, "--margin must be"),
    ],
)
def test_what_is_wrong_is_named_and_nothing_is_written(frame, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        judge(frame, **ASKED | options, out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("trials/plan.json", "{}", "holds a comparison"),
        ("report.md", "mine", "not written by mpjax"),
        ("overall.csv", "mine", "not written by mpjax"),
    ],
)
def test_it_replaces_neither_a_comparisons_report_nor_a_users_file(tmp_path, name, content, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        judge(SCORES, **ASKED, out=tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == [content]

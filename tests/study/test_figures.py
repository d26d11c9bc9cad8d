import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from mpjax._metrics import ACCURACY, NLL
from mpjax.study.reports import figures
from mpjax.study.runs import read_runs
from mpjax.study.verdicts import Judgement, Scores
from tests.study.synthetic import write_run


def runs_of(study):
    return [run["history"] for run in read_runs(study)]


def series_of(label, runs):
    (series,) = figures.series_by_setting(pd.DataFrame({"history": runs, "method": "α", "setting": label}))
    return series


def has_line(axes, points):
    drawn = [line.get_xydata() for line in axes.lines]
    return any(each.shape == np.shape(points) and np.allclose(each, points, equal_nan=True) for each in drawn)


def colour_at(axes, x, y):
    """Return the red, green and blue of the pixel that is drawn at this point."""
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    column, height = axes.transData.transform((x, y))
    return np.asarray(canvas.buffer_rgba())[-int(height), int(column), :3].tolist()


def test_a_line_is_the_mean_of_finished_runs_and_its_band_their_range(tmp_path):
    write_run(tmp_path / "a", nll=1.0)
    write_run(tmp_path / "b", nll=2.0, seed=1)
    write_run(tmp_path / "c", nll=9.0, seed=2, stop_after=2)
    write_run(tmp_path / "d", nll=1e30, alpha=2.0, stop_after=1, diverged=True)
    *plain, blown = runs_of(tmp_path)
    figure = figures.curves([series_of("plain", plain), series_of("α = 2", [blown])])
    (axes,) = (axes for axes in figure.axes if axes.get_ylabel() == "test loss (NLL)")
    assert has_line(axes, [[1, 2.5], [2, 2], [3, 1.5 + 1 / 3]])
    assert axes.get_ylim()[1] <= 1000
    plain_label, blown_label = (text.get_text() for text in figure.legends[0].get_texts())
    assert "2" in plain_label and "diverged" in blown_label

    axes.set(yscale="linear", ylim=(1, 3))  # at epoch 2.1 the two runs are at 1.48 and 2.48
    below, low, high, above = (colour_at(axes, 2.1, nll) for nll in (1.4, 1.6, 2.4, 2.6))
    assert below == above != low == high


@pytest.mark.parametrize(
    ("logged", "validated", "split"),
    [((True, True), True, "test"), ((True, False), True, "validation"), ((False, False), False, None)],
)
def test_one_held_out_split_is_drawn_for_all(tmp_path, logged, validated, split):
    for seed, log_test in enumerate(logged):
        write_run(tmp_path / str(seed), seed=seed, log_test=log_test, validated=validated)
    assert figures.held_out_split([series_of("", [run]) for run in runs_of(tmp_path)]) == split


def test_lost_lines_leave_a_gap_in_a_finished_runs_curve(tmp_path):
    write_run(tmp_path / "a")
    first, _, last = (path := tmp_path / "a" / "metrics.jsonl").read_text().splitlines(keepends=True)
    path.write_text(first + last)
    figure = figures.curves([series_of("", runs_of(tmp_path))])
    assert has_line(figure.axes[0], [[1, 2], [2, np.nan], [3, 4 / 3]])


def test_reliability_bins_are_pooled_by_count(tmp_path):
    first = {"counts": [0, 10, 90], "confidence": [0, 0.4, 0.9], "accuracy": [0, 0.2, 0.8]}
    second = {"counts": [0, 0, 100], "confidence": [0, 0, 0.71], "accuracy": [0, 0, 0.99]}
    write_run(tmp_path / "a", bins=first)
    write_run(tmp_path / "b", bins=second, seed=1)
    pooled = figures.pooled_bins(runs_of(tmp_path), "paper")
    np.testing.assert_allclose(pooled, [[10, 190], [0.4, 0.8], [0.2, 0.9]])


@pytest.mark.filterwarnings("error")
def test_a_label_is_never_read_as_mathematics_and_lacks_no_glyph(tmp_path):
    write_run(tmp_path / "a")
    figure = figures.reliability([series_of(r"$\nonsense{$ 数", runs_of(tmp_path))], {"paper": ""})
    figure.savefig(io.BytesIO(), dpi=30)


def test_a_step_size_has_its_best_strength_and_a_dead_trial_does_not_set_the_scale():
    nlls = {0.01: 0.3, 0.02: 0.2, 0.04: 0.25, 0.08: 2.3, 0.16: np.nan}
    trials = pd.DataFrame(
        {"data_name": "digits", "method": "L2", "replicate": replicate, "learning_rate": step_size}
        | {"status": "diverged" if np.isnan(nll) else "finished", "metrics": [NLL, ACCURACY]}
        | {"validation_nll_temperature": nll + luck + worse, "validation_accuracy_temperature": 1 - nll / 4}
        for step_size, nll in nlls.items()
        for replicate, luck in enumerate([0, 0.01, 0.05])
        for worse in (0.1, 0)
    )
    losses, accuracies = figures.step_sizes(trials).axes
    low, high = losses.get_ylim()
    assert low < 0.2 and 0.35 < high < 1 and losses.get_xscale() == "log"
    assert has_line(losses, [[0.01, 0.31], [0.02, 0.21], [0.04, 0.26], [0.08, high], [0.16, high]])
    low, high = accuracies.get_ylim()
    assert 80 < low < 92.5 and 95 < high < 100


def test_the_overview_shows_each_interval_and_margin_in_points():
    row = {"data": "d", "metric": "accuracy", "control": "L2", "verdict": "beats", "margin": 0.005}
    row |= {"condition": "", "candidate": "ours", "difference": 0.02, "low": 0.01, "high": 0.03}
    scores = Scores("d", "", ACCURACY, ["ours"], pd.DataFrame())
    (axes,) = figures.overview(Judgement([scores], pd.DataFrame([row]), pd.DataFrame())).axes
    assert has_line(axes, [[1, 0], [3, 0]]) and has_line(axes, [[2, 0]])
    outside, *inside, beyond = (colour_at(axes, points, 0.2) for points in (-0.55, -0.45, 0.45, 0.55))
    assert outside == beyond != inside[0] == inside[1]

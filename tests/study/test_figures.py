import io

import numpy as np
import pytest

from mpjax.study import figures
from mpjax.study.results import load
from tests.study.synthetic import write_run


def families_of(study):
    return figures.families(load(study).groups[0], "cross-entropy")


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_line_is_the_mean_of_finished_runs_and_its_band_their_range(tmp_path):
    write_run(tmp_path / "a", nll=1.0)
    write_run(tmp_path / "b", nll=2.0, seed=1)
    write_run(tmp_path / "c", nll=9.0, seed=2, stop_after=2)
    write_run(tmp_path / "d", nll=1e30, alpha=2.0, stop_after=1, diverged=True)
    (family,) = families_of(tmp_path)
    figure = figures.curves(family)
    axes = figure.axes[1]
    control, diverged = axes.lines
    np.testing.assert_allclose(control.get_xydata(), [[1, 2.5], [2, 2], [3, 1.5 + 1 / 3]])
    band = axes.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 1, 1]) == {2, 3}
    assert (axes.get_ylabel(), axes.get_yscale(), diverged.get_linestyle()) == (
        "test loss (NLL)",
        "symlog",
        ":",
    )
    assert legend(figure) == ["cross-entropy (n = 2)", "α = 2 (diverged)"]
    assert figures.reliability(family) is None


@pytest.mark.parametrize(
    ("logged", "validated", "split"),
    [((True, True), True, "test"), ((True, False), True, "validation"), ((False, False), False, None)],
)
def test_one_held_out_split_is_drawn_for_all(tmp_path, logged, validated, split):
    for alpha, log_test in enumerate(logged, 1):
        write_run(tmp_path / str(alpha), alpha=alpha, log_test=log_test, validated=validated)
    (family,) = families_of(tmp_path)
    assert family.held_out == split
    assert len(figures.curves(family).axes) == (4 if split else 2)


def test_a_large_family_is_split_and_each_part_has_the_best_control(tmp_path):
    for alpha in range(1, 11):
        write_run(tmp_path / str(alpha), alpha=alpha)
    write_run(tmp_path / "tuned", learning_rate=0.1, validation_nll=0.5, nll=5.0)
    families = families_of(tmp_path)
    sizes = {family.title: len(family.settings) for family in families}
    assert sizes == {"cross-entropy": 2, "α, part 1": 7, "α, part 2": 2}
    assert [family.control.values["learning_rate"] for family in families[1:]] == [0.1, 0.1]


def test_lost_lines_leave_a_gap_in_a_finished_runs_curve(tmp_path):
    write_run(tmp_path / "a")
    first, _, last = (path := tmp_path / "a" / "metrics.jsonl").read_text().splitlines(keepends=True)
    path.write_text(first + last)
    (family,) = families_of(tmp_path)
    (line,) = figures.curves(family).axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), [[1, 2], [2, np.nan], [3, 4 / 3]])
    assert list(family.settings[0].finished) == [0]


def test_a_label_is_never_read_as_mathematics(tmp_path):
    write_run(tmp_path / "a", validated=False, epochs=1)
    write_run(tmp_path / "b", validated=False, epochs=1, model=r"$\nonsense{$")
    figure = figures.reliability(*families_of(tmp_path))
    assert [axes.get_title() for axes in figure.axes[:2]] == ["paper's readout", "skeleton"]
    figure.savefig(io.BytesIO(), dpi=30)

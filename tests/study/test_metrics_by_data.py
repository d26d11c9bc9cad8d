"""Data sets of one comparison that are judged in different metrics."""

from mpjax.study import rows
from mpjax.study.reports import text
from mpjax.study.reports.gallery import Gallery
from tests.study.synthetic import write_comparison


def test_tables_and_figures_show_each_data_set_in_its_own_metrics(tmp_path):
    write_comparison(tmp_path, {"α": 1, "L2": 2}, data=("a", "b"), replicates=2, metrics={"a": ["accuracy"]})
    study, gallery = rows.read(tmp_path), Gallery("png")
    judged = study.verdicts[["data", "metric"]].to_numpy().tolist()
    assert judged == [["a", "accuracy"], ["b", "nll"], ["b", "accuracy"]]
    _, tables = text.write_up(study, None, gallery)
    assert {table.name: table.header[1:] for table in tables} == {"accuracy": ["a", "b"], "nll": ["b"]}
    for name in ("overview.png", "step-sizes.png"):
        panels = [axes for axes in gallery.drawings[name]().axes if axes.get_visible()]
        assert ["ccuracy" in axes.get_xlabel() + axes.get_ylabel() for axes in panels] == [True, False, True]

"""Data sets of one comparison that are judged in different metrics."""

from mpjax.study import comparison_report, figures, plans, verdicts
from mpjax.study.gallery import Gallery
from tests.study.synthetic import write_comparison


def test_tables_and_figures_show_each_data_set_in_its_own_metrics(tmp_path):
    write_comparison(tmp_path, {"α": 1, "L2": 2}, data=("a", "b"), replicates=2, metrics={"a": ["accuracy"]})
    plan = plans.read(tmp_path)
    trials = plans.read_trials(tmp_path, plan)
    judged = verdicts.judge(trials, plan.metrics)
    assert judged[["data", "metric"]].to_numpy().tolist() == [
        ["a", "accuracy"],
        ["b", "nll"],
        ["b", "accuracy"],
    ]
    comparison = comparison_report.Comparison(plan, trials, judged, {})
    assert (
        comparison_report.write_up(comparison, None, Gallery("png")).main_table.markdown().count("NLL") == 2
    )
    for figure in (figures.overview(judged, comparison.data_names), figures.step_sizes(trials, plan.metrics)):
        titles = [axes.get_xlabel() + axes.get_ylabel() for axes in figure.axes if axes.get_visible()]
        assert ["ccuracy" in title for title in titles] == [True, False, True]

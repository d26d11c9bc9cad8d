"""The experiments' scripts, in miniature."""

import functools
import json
from unittest.mock import Mock

import jax
import numpy as np
import pandas as pd
import pytest

from mpjax.shares import limit
from mpjax.study import bound, compare, grid
from mpjax.study.reports import gallery
from mpjax.training.trials import Runner
from tests import tiny

pytestmark = pytest.mark.slow

TINY = {"model": "mlp(depth=1)", "width": 4, "train_size": 20, "epochs": 1, "alpha": 1}


@pytest.fixture
def script(monkeypatch):
    return tiny.scripts("experiments", monkeypatch)


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr(gallery.Gallery, "save", Mock())


@pytest.fixture
def comparison_script(script, monkeypatch):
    """Load a script whose comparisons make two trials in each of two replicates, and retrain no winner."""
    monkeypatch.setattr(Runner, "keep", Mock())

    def short_compare(*arguments, **options):
        return compare(*arguments, **options | {"trials": 2, "confirm": 2})

    return functools.partial(script, compare=short_compare)


def distinct_rows(table, *columns):
    return set(table[list(columns)].itertuples(index=False, name=None))


def test_alpha_is_a_temperature_at_every_step_unless_labels_are_soft(script, tmp_path):
    script("temperature", OUT=tmp_path, SEEDS=1).main()
    gaps = pd.read_csv(tmp_path / "gaps.csv").set_index("case")["largest gap"]
    assert len(gaps) == 6
    assert gaps["hard labels"].max() < 1e-11
    assert gaps.drop("hard labels").min() > 0.01


def test_the_authors_protocol(script, without_figures, tmp_path):
    data = tiny.write_data(tmp_path / "tiny.npz")
    script("protocol").main(
        data, tmp_path / "study", tmp_path, alphas=(1, 32), decays=(4e-4,), epochs=1, width=1
    )
    runs = pd.read_csv(tmp_path / "results.csv")
    assert sorted(runs["method"]) == ["L2", "cross-entropy", "α"]
    assert distinct_rows(runs, "status", "model", "init_std") == {("finished", "vgg16", 0.03)}


def test_the_papers_figures(script, tmp_path):
    methods = {"METHODS": [{"alpha": [1, 4]}, {"weight_decay": 0.01}], "CONTROLS": [{"focal_gamma": [1, 3]}]}
    script("reproduction", SMALL=TINY, SEEDS=range(2), **methods).main("digits", tmp_path / "study", tmp_path)
    runs = pd.read_csv(tmp_path / "results.csv")
    assert runs["method"].value_counts().to_dict() == {"cross-entropy": 2, "α": 2, "L2": 2, "focal loss": 3}
    assert {path.name for path in tmp_path.glob("*.png")} == {"curves-alpha.png", "curves-l2.png"}


def test_outliers(script, without_figures, tmp_path, capsys):
    """The known classes are dark and bright, so grey outliers get the smallest logits."""
    labels = np.arange(60) % 3
    images = np.random.default_rng(0).integers(20, size=(60, 8, 8, 1), dtype=np.uint8)
    images += np.uint8([0, 230, 115])[labels, None, None, None]
    data = tmp_path / "data.npz"
    np.savez(data, x_train=images, y_train=labels, x_test=images[::-1] + 1, y_test=labels[::-1])
    outliers = script(
        "outliers",
        SETTINGS=TINY | {"data": "arrays", "train_size": None, "epochs": 5},
        METHODS=[{"objective": "joint", "alpha": 2}, {"objective": "pooled", "alpha": 2}],
        KNOWN_CLASSES=2,
        FRESH_SEEDS=range(1, 3),
    )
    outliers.main(str(data), tmp_path / "study", tmp_path)
    runs = pd.read_csv(tmp_path / "results.csv")
    repeats = runs[runs["auroc_max_logit"] > 0.9]
    assert len(runs) == 6
    assert distinct_rows(repeats, "method", "seed") == {
        ("joint", 1),
        ("joint", 2),
        ("pooled", 1),
        ("pooled", 2),
    }
    assert "joint minus pooled, auroc_energy: [" in capsys.readouterr().out


def test_alpha_against_the_default_controls(comparison_script, tmp_path):
    alpha = comparison_script("alpha", SETTINGS=TINY | {"alpha": 2}, digits_and_tables=lambda _: ["digits"])
    alpha.main(tmp_path, tmp_path / "study", tmp_path)
    controls = pd.read_csv(tmp_path / "verdicts.csv")["control"]
    assert controls.value_counts().to_dict() == {
        "cross-entropy": 2,
        "L2": 2,
        "label smoothing": 2,
        "dropout": 2,
    }
    winners = pd.read_csv(tmp_path / "results.csv")["winner"].str.split().explode()
    assert winners.value_counts().to_dict() == {"nll": 10, "accuracy": 10}  # five methods, two replicates
    assert (tmp_path / "results.tex").exists()
    assert {path.name for path in tmp_path.glob("*.png")} == {"overview.png", "step-sizes.png"}


def run_on_a_small_table(module, folder, column, labels):
    """Run a study of uncertain labels, and return its verdicts."""
    pd.DataFrame({"size": np.arange(60) / 7, column: labels * 20}).to_csv(folder / "small.csv")
    module.SETTINGS = module.SETTINGS | {"model": "mlp(depth=1)", "width": 4, "epochs": 1, "train_size": 30}
    module.main(folder, folder / "study", folder / "out")
    return pd.read_csv(folder / "out/verdicts.csv")


def test_candidate_sets(comparison_script, without_figures, tmp_path):
    candidates = comparison_script("candidates", TABLES=("small",))
    verdicts = run_on_a_small_table(candidates, tmp_path, "candidates", ["a|b", "b", "c|a"])
    assert distinct_rows(verdicts, "metric", "control") == {("accuracy", "CC"), ("accuracy", "PRODEN")}


def test_the_crowds_labels_train_and_the_true_ones_test(comparison_script, without_figures, tmp_path):
    classes, rng = np.array(["cat", "dog", "ship"]), np.random.default_rng(0)

    def made_up_features(paths):
        return [5 * (classes == path.parent.name) + rng.normal(size=3) for path in paths]

    for index in range(30):
        (tmp_path / "test" / classes[index % 3]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "test" / classes[index % 3] / f"{index}.jpg").touch()
    true = np.arange(90) % 3
    files = [f"train/{name}/{index}.jpg" for index, name in enumerate(classes[true])]
    labels = pd.DataFrame({"file": files, "aggregate": classes[true], "worst": classes[true - 1]})
    labels.to_csv(tmp_path / "labels.csv")
    settings = {"model": "linear", "epochs": 3}
    study = comparison_script("human_noise", embed=made_up_features, SETTINGS=settings)
    study.main(tmp_path, tmp_path / "labels.csv", tmp_path / "features", tmp_path / "study", tmp_path)
    verdicts = pd.read_csv(tmp_path / "verdicts.csv")
    assert len(distinct_rows(verdicts, "comparison", "data", "control")) == 3 * 2 * 3
    scores = verdicts.groupby("data")["candidate_score"]
    assert scores.min()["aggregate"] > 0.9 and scores.max()["worst"] < 0.1


def test_noisy_labels(comparison_script, without_figures, tmp_path):
    verdicts = run_on_a_small_table(comparison_script("noise", TABLES=()), tmp_path, "label", ["a", "b", "c"])
    controls = verdicts.groupby("comparison")["control"].agg(set)
    assert "GCE" in controls["doubt"]
    assert controls["alpha"] == {"GCE", "doubt"}
    assert controls["gce"] == {"cross-entropy"}
    assert list(verdicts["candidate"].unique()) == ["doubt", "α + doubt", "GCE"]
    assert not verdicts["note"].str.contains("not tuned").any()


def test_a_long_tail(comparison_script, without_figures, tmp_path):
    tail = comparison_script("tail", TABLES=("small",))
    verdicts = run_on_a_small_table(tail, tmp_path, "label", ["a", "b", "c"])
    assert ("balanced_accuracy", "logit adjustment afterwards") in distinct_rows(
        verdicts, "metric", "control"
    )


def test_the_cnns_two_candidates_share_their_controls(comparison_script, without_figures, tmp_path):
    cifar = comparison_script("cifar", SMALL_SETTINGS=TINY, copy_files=Mock())
    cifar.main("digits", tmp_path / "study", tmp_path)
    verdicts = pd.read_csv(tmp_path / "verdicts.csv")
    assert distinct_rows(verdicts, "comparison", "candidate") == {
        ("hidden", "hidden penalty"),
        ("alpha", "α"),
    }
    control_scores = verdicts.groupby("comparison")["control_score"].agg(list)
    assert control_scores["hidden"] == control_scores["alpha"]


def test_a_placebo_is_equivalent_to_cross_entropy(comparison_script, without_figures, tmp_path):
    placebo = comparison_script(
        "placebo", SETTINGS=TINY, FEWER_EPOCHS=(1,), digits_and_tables=lambda _: ["digits"]
    )
    placebo.PLACEBOS = [placebo.plus_one]
    placebo.main(tmp_path, tmp_path / "study", tmp_path, parts=("placebos",))
    assert list(pd.read_csv(tmp_path / "verdicts.csv")["verdict"]) == ["equivalent"] * 4


def test_a_normalising_loss_fails_only_from_the_zero_start(comparison_script, without_figures, tmp_path):
    starts = comparison_script("starts", SETTINGS=TINY)
    starts.LOSSES = starts.LOSSES[:1]
    starts.main(tmp_path / "study", tmp_path)
    trained = pd.read_csv(tmp_path / "results.csv").groupby("method")["start"].agg(set)
    assert trained["cross-entropy"] == {"zero", "default", "ordinary"} == trained["logit_norm"] | {"zero"}
    assert "zero" not in trained["logit_norm"]


def test_every_published_loss_favours_the_label_at_small_random_logits(script):
    logits, labels = np.random.default_rng(0).normal(0, 0.1, (8, 4)), np.arange(8) % 4
    published = script("_published")
    ldam = functools.partial(published.ldam, class_counts=np.arange(1, 5))
    losses = [ldam if loss is published.ldam else loss for loss in published.LOSSES]
    gradients = jax.jit(jax.jacrev(lambda z: [loss(z, labels).mean() for loss in losses]))(logits)
    assert len(gradients) == 10 and np.isfinite(gradients).all()
    assert (np.array(gradients)[:, range(8), labels].mean(axis=1) < 0).all()


def test_bernoulli_optima_are_the_closed_forms(script, tmp_path):
    script("bernoulli", OUT=tmp_path, ORACLES=(-1.0, 0.5)).main()
    optima = pd.read_csv(tmp_path / "optima.csv").query("objective == 'intersection' and alpha == 2")
    assert list(optima["found"].astype(float)) == pytest.approx([-1, 0.5], abs=1e-3)


def test_descent_on_the_simplex(script, tmp_path):
    script("simplex", OUT=tmp_path, SEEDS=2, PROBLEMS=6, STEPS=600).main()
    reached = pd.read_csv(tmp_path / "endings.csv").set_index(["objective", "prior"])["at_oracle"]
    assert reached["intersection", "uniform"] == reached["Rényi intersection", "skewed"] == 1
    assert reached["intersection", "skewed"] == reached["likelihood", "uniform"] == 0


def test_sampling_errors_are_as_predicted(script, tmp_path):
    fits = script("sampling").FITS[-1:]
    script("sampling", OUT=tmp_path, SEEDS=2, COUNTS=(4,), BITS=4, STEPS=40, FITS=fits).main()
    means = pd.read_csv(tmp_path / "results.csv").set_index("measure")["mean"]
    assert means["unbiased error"] == pytest.approx(means["predicted error"], rel=0.15)


def test_a_chain_learns_text(script, tmp_path):
    stops = {"STOPS": np.array([5, 30]), "FEW_STOPS": np.array([30]), "ALPHAS": (2.0,)}
    module = script("markov_text", OUT=tmp_path, SIZES=(1000,), SPLITS=2, **stops)
    module.main()
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert set(scores["method"]) == set(module.METHOD_STYLES)
    assert scores["bits"].between(3, 4.1).all()  # English letters alone, with no context, take 4.1 bits


def test_the_limit_holds_in_each_draw_however_it_is_recorded(script, tmp_path, monkeypatch):
    labels = np.arange(900) % 2
    x = np.random.default_rng(0).normal(6 * labels[:, None], size=(900, 2))
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": labels}).to_csv(tmp_path / "two.csv", index=False)
    monkeypatch.setattr(limit, "STEP_SIZES", (0.02,))
    shares = script("shares", TABLES=("two",), SIZES={"tables": (100, 300), "images": (0, 0)})
    shares.main(tmp_path, tmp_path, draws=2, nested=0, varied=0, images=0, different=1)
    rows = pd.read_csv(tmp_path / "results.csv")
    assert ((rows["share"] < rows["upper"]) & (rows["upper"] < rows["bbe_upper"])).all() and len(rows) == 2
    assert (tmp_path / "shares.png").exists()
    rows = pd.read_csv(tmp_path / "differences.csv", index_col="difference")
    assert list(rows.index) == [*shares.DIFFERENCES, "gaps by case"]
    assert list(rows.index[~(rows["share"] < rows["upper"])]) == ["normalised"]
    assert np.isnan(rows.loc["normalised", "upper"])  # refused


def test_the_peers_of_the_limit_find_a_share_that_the_scores_reveal(script):
    """The event is 30% of the population, so its true log q/p is −log 0.3, and elsewhere −∞."""
    event = np.full(1000, -np.log(0.3))
    population = np.concatenate([event[:900], np.full(2100, -np.inf)])
    peers = script("shares").peer_results(event, population)
    assert peers.pop("bbe_upper") > 0.3
    assert peers == pytest.approx({"frequencies": 0.3, "bbe": 0.3, "elkan_noto": 0.3})


def test_both_halves_of_the_data_give_a_limit_in_turn(script):
    rng, results = np.random.default_rng(0), []
    event, population = rng.normal(size=(2, 40, 2))

    def short_bound(*samples, **options):
        results.append(bound(*samples, **options, model="linear", epochs=1))
        return results[-1]

    shares = script("shares", bound=short_bound)
    shares.limit_from_both_halves(event, population, seed=0)
    shares.limit_learning_on((0.4, 0.35, 0.25), event, population, seed=0)
    assert [len(result.event_scores) for result in results] == [20, 20, 10]
    assert [result.confidence for result in results] == [0.975, 0.975, 0.95]


def test_a_trial_is_chosen_on_validation_data_once_all_have_ended(script, tmp_path):
    def write(trial, name, content):
        (folder := studies.locate([trial], tmp_path)[trial]).mkdir()
        (folder / name).write_text(json.dumps(content))

    trials, sweep = grid(dropout=[0.1, 0.2, 0.3]), Mock(return_value=tmp_path)
    studies = script("_studies", sweep=sweep)
    for trial, nll in zip(trials, [2.0, 1.0], strict=False):
        splits = {"validation": {"nll": nll}, "test": {"nll": 3 - nll}}
        write(trial, "summary.json", {"readouts": {"temperature": splits}})
    with pytest.raises(SystemExit, match="still training"):
        studies.repeat_best(trials, range(1, 3), tmp_path)
    write(trials[2], "diverged.json", {})
    studies.repeat_best(trials, range(1, 3), tmp_path)
    assert sweep.call_args.args[0] == grid(dropout=0.2, seed=[1, 2])

"""The limit from data: its guarantee under the worst learners, its inputs, and the command."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.shares import limit, unlabelled
from mpjax.training import Config
from mpjax.training.resolve import draft
from tests import tiny


def memoriser(sign):
    """In place of the network: it knows the examples that it learnt from, and nothing else."""

    def learn(known, whole, partition, recipe):
        votes = {}
        for sample, parts, vote in zip((known, whole), partition, (sign, -sign), strict=True):
            for row in sample.inputs[parts < limit.LIMIT]:
                votes[row.tobytes()] = votes.get(row.tobytes(), 0) + vote / len(parts)
        return lambda inputs: np.array([votes.get(row.tobytes(), 0.0) for row in inputs])

    return learn


def samples_of_one_distribution(design, rng):
    """Every member of the population belongs to the event, so any limit below 1 is wrong."""
    event, population = rng.random((2, 400, 2))
    states = rng.integers(150, size=(2, 400, 1)).astype(float)
    return {
        "nested": (population[:300], population),
        "overlapping": (np.concatenate([event[:100], population[:200]]), population),
        "cases twice": (np.tile(event[:100], (4, 1)), population),
        "population twice": (event, np.tile(population[:100], (4, 1))),
        "equal by chance": (states[0], states[1]),
        "nested and equal by chance": (states[1, :300], states[1]),
    }[design]


@pytest.mark.parametrize(
    ("design", "sign"),
    [
        ("nested", -1),
        ("overlapping", -1),
        ("cases twice", 1),
        ("population twice", 1),
        ("equal by chance", 1),
        ("nested and equal by chance", -1),
    ],
)
def test_memory_does_not_lower_the_limit(design, sign, monkeypatch):
    monkeypatch.setattr(limit, "_learn_score", memoriser(sign))
    rng = np.random.default_rng(0)
    uppers = [limit.bound(*samples_of_one_distribution(design, rng), seed=seed).upper for seed in range(12)]
    assert uppers.count(1) >= 10


def tables(folder, **only_known):
    """A quarter of the population is the event. All columns but `size` and `colour` give the files away."""
    rng = np.random.default_rng(0)
    is_case = np.arange(800) % 4 == 0
    whole = pd.DataFrame({"id": range(800), "size": rng.normal(5 * is_case), "source": "survey"})
    whole["colour"] = rng.choice(["red", "blue"], 800)
    whole["confirmed"] = (np.arange(800) % 8 == 0).astype(int)
    whole["stage"] = np.where(whole["confirmed"], rng.choice(["early", "late"], 800), "")
    known = whole[::8].assign(source="registry", label="case", **only_known)
    whole.to_csv(folder / "all.csv", index=False)
    known.iloc[:, ::-1].to_csv(folder / "known.csv", index=False)
    return ["bound", "--event", str(folder / "known.csv"), "--population", str(folder / "all.csv")], is_case


def test_the_command_on_tables_whose_columns_give_the_files_away(tmp_path, capsys):
    command, is_case = tables(tmp_path)
    outputs = ["--json", "--csv", str(tmp_path / "c.csv"), "--figure", str(tmp_path / "f.png")]
    assert main([*command, *outputs, "--model", "linear", "--epochs", "8"]) == 0
    printed = capsys.readouterr()
    found = json.loads(printed.out)
    assert 0.25 <= found["upper"] < 0.45 and found["estimate"] == pytest.approx(0.25, abs=0.07)
    assert all(repr(name) in printed.err for name in ("id", "source", "confirmed", "stage"))
    chances = pd.read_csv(tmp_path / "c.csv")["chance"]
    assert chances[is_case].mean() > 0.7 and chances[~is_case].mean() < 0.1
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


def test_a_constant_column_is_not_said_to_identify_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(limit, "_learn_score", memoriser(1))
    sizes = np.random.default_rng(0).normal(size=(2, 100))
    for name, size in zip(("known", "all"), sizes, strict=True):
        table = pd.DataFrame({"size": size, "year": 2020, "source": name})
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    note = limit.bound(tmp_path / "known.csv", tmp_path / "all.csv").notes[0]
    constant, revealing = note.split(", and ")
    assert "same value in 'year'" in constant
    assert "'source' may identify" in revealing and "year" not in revealing


def test_the_examples_that_give_the_limit_do_not_move_the_score():
    rng = np.random.default_rng(0)
    partition = limit.Partition(limit._parts(100, rng), limit._parts(800, rng))
    pair = [unlabelled.Sample([], rng.normal(size=(len(parts), 3))) for parts in partition]
    recipe, probe = draft(Config(model="linear", epochs=8, optimizer="adamw")), rng.normal(size=(9, 3))
    before = limit._learn_score(*pair, partition, recipe)(probe)
    for sample, parts in zip(pair, partition, strict=True):
        sample.inputs[parts == limit.LIMIT] += 100
    tiny.assert_repeats(limit._learn_score(*pair, partition, recipe)(probe), before)


def test_words_are_numbered_alike_in_both_tables(tmp_path):
    (tmp_path / "a.csv").write_text("kind,x\nred,1\nteal,2\n")
    (tmp_path / "b.csv").write_text("x,kind\n3,blue\n4,red\n")
    known, whole = unlabelled.read_pair(tmp_path / "a.csv", tmp_path / "b.csv", None, None)
    assert known.inputs.tolist() == [[1, 1], [2, 2]] and whole.inputs.tolist() == [[3, 0], [4, 1]]


def test_images_share_one_scale():
    whole = np.linspace(-50, 50, 64).reshape(4, 4, 4)
    known, whole = unlabelled.read_pair(whole[2:3], whole, None, None)
    np.testing.assert_array_equal(known.inputs, whole.inputs[2:3])


def test_too_few_images_give_one_and_the_reason(tmp_path, capsys):
    for at, image in enumerate(tiny.stripes(5)[0]):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{at}.png")
    assert main(["bound", "--event", str(tmp_path / "0.png"), "--population", str(tmp_path)]) == 0
    printed = capsys.readouterr()
    assert "100.0%" in printed.out and "too few" in printed.err


@pytest.mark.parametrize(
    ("event", "population", "cause"),
    [
        (np.ones((0, 2)), np.ones((30, 2)), "empty"),
        (np.full((30, 2), np.nan), np.ones((30, 2)), "nan"),
        (np.ones((30, 3)), np.ones((30, 2)), "shape"),
        (np.ones((30, 8, 8)), np.ones((30, 4, 4)), "shape"),
    ],
)
def test_bad_arrays(event, population, cause):
    with pytest.raises(InputError, match=cause):
        limit.bound(event, population)


def test_unlike_columns_and_users_files_are_refused(tmp_path, capsys):
    command, _ = tables(tmp_path, ward=0.5)
    assert main(command) == 1 and "'ward'" in capsys.readouterr().err
    assert main([*command, "--csv", command[2]]) == 1 and "not written by mpjax" in capsys.readouterr().err


@pytest.mark.slow
def test_the_experiment_in_miniature(tmp_path, monkeypatch):
    labels = np.arange(900) % 2
    x = np.random.default_rng(0).normal(6 * labels[:, None], size=(900, 2))
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": labels}).to_csv(tmp_path / "two.csv", index=False)
    monkeypatch.setattr(limit, "STEP_SIZES", (0.02,))
    sizes = {"tables": (100, 300), "images": (0, 0)}
    script = tiny.scripts("experiments", monkeypatch)("shares", TABLES=("two",), SIZES=sizes)
    script.main(tmp_path, tmp_path, draws=2, nested=0, varied=0, images=0)
    rows = pd.read_csv(tmp_path / "results.csv")
    assert ((rows["share"] < rows["upper"]) & (rows["upper"] < rows["bbe_upper"])).all() and len(rows) == 2
    assert (tmp_path / "shares.png").exists()

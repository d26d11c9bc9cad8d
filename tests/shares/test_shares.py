"""The limit from data: its guarantee under the worst learners, its inputs, and the command."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mpjax.cli import main
from mpjax.data.dataset import Request
from mpjax.errors import InputError
from mpjax.shares import limit, pairs
from mpjax.training import Config
from mpjax.training.resolve import draft
from tests import tiny

UNLABELLED = Request(labelled=False)


def memoriser(sign):
    """In place of the network: it knows the examples that it learnt from, and nothing else."""

    def learn(pair, partition, recipe):
        votes = {}
        for sample, parts, vote in zip((pair.event, pair.population), partition, (sign, -sign), strict=True):
            for row in sample[parts < limit.LIMIT]:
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


def test_a_constant_column_is_not_said_to_give_the_files_away(monkeypatch):
    monkeypatch.setattr(limit, "_learn_score", memoriser(1))
    sizes = np.random.default_rng(0).normal(size=(2, 100))
    known, whole = (
        pd.DataFrame({"size": size, "year": 2020, "source": name})
        for name, size in zip(("known", "all"), sizes, strict=True)
    )
    used, left_out = limit.bound(known, whole).notes[0].split("; left out ")
    assert "'year'" in used and "source" not in used
    assert left_out.startswith("'source' as the known cases have values") and "year" not in left_out


def test_the_examples_that_give_the_limit_do_not_move_the_score():
    rng = np.random.default_rng(0)
    partition = limit.Partition(limit._parts(100, rng), limit._parts(800, rng))
    samples = [rng.normal(size=(len(parts), 3)) for parts in partition]
    pair = pairs.read_pair(*samples, UNLABELLED)
    recipe, probe = draft(Config(model="linear", epochs=8, optimizer="adamw")), rng.normal(size=(9, 3))
    before = limit._learn_score(pair, partition, recipe)(probe)
    for sample, parts in zip((pair.event, pair.population), partition, strict=True):
        sample[parts == limit.LIMIT] += 100
    tiny.assert_repeats(limit._learn_score(pair, partition, recipe)(probe), before)


def test_words_are_numbered_alike_in_both_tables(tmp_path):
    (tmp_path / "a.csv").write_text("kind,x\nred,1\nteal,2\n")
    (tmp_path / "b.csv").write_text("x,kind\n3,blue\n4,red\n")
    pair = pairs.read_pair(tmp_path / "a.csv", tmp_path / "b.csv", UNLABELLED)
    assert pair.event.tolist() == [[1, 1], [2, 2]] and pair.population.tolist() == [[3, 0], [4, 1]]


def test_a_tables_own_notes_are_passed_on(tmp_path):
    (tmp_path / "a.csv").write_text(",x\n0,1.5\n1,2.5\n")
    notes = limit.bound(tmp_path / "a.csv", tmp_path / "a.csv").notes
    assert notes[0].startswith("the event: left out the unnamed first column")


def test_images_share_one_scale():
    whole = np.linspace(-50, 50, 64).reshape(4, 4, 4)
    pair = pairs.read_pair(whole[2:3], whole, UNLABELLED)
    np.testing.assert_array_equal(pair.event, pair.population[2:3])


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


def test_a_column_of_only_one_table_is_left_out_and_cannot_be_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(limit, "_learn_score", memoriser(1))
    command, _ = tables(tmp_path, ward=0.5)
    assert main(command) == 0 and "'ward', 'label' as only one table has it" in capsys.readouterr().err
    assert main([*command, "--features", "size", "ward"]) == 1 and "'ward'" in capsys.readouterr().err


def test_tables_that_share_no_column_are_refused():
    with pytest.raises(InputError, match="share no feature"):
        limit.bound(pd.DataFrame({"a": [0.5, 1]}), pd.DataFrame({"b": [0.5, 1]}))


def test_a_users_file_is_not_overwritten(tmp_path, capsys):
    command, _ = tables(tmp_path)
    assert main([*command, "--csv", command[2]]) == 1 and "not written by mpjax" in capsys.readouterr().err

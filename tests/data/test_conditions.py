"""Label noise, long tails and sets of candidates."""

import numpy as np
import pandas as pd
import pytest

from mpjax.data import from_arrays, load, split
from mpjax.data.dataset import Request
from mpjax.data.sources import read_split
from mpjax.errors import InputError

ROWS = np.arange(5000)
EVEN = from_arrays(ROWS[:, None], ROWS % 5)
X, TRUTH = ROWS[:40, None] / 7, ROWS[:40] % 3
SETS = np.eye(3, dtype=bool)[TRUTH] | (np.random.default_rng(0).random((40, 3)) < 0.4)


def truth_of(part):
    return np.round(7 * part.inputs[:, 0]).astype(int) % 3


def test_noise_moves_that_share_evenly_and_leaves_the_test_split():
    clean, noisy = split(EVEN, seed=3), split(EVEN, seed=3, label_noise=0.4)
    for role, share in [("train", 0.4), ("validation", 0.4), ("test", 0)]:
        np.testing.assert_array_equal(noisy.splits[role].inputs, clean.splits[role].inputs)
        assert np.mean(noisy.splits[role].labels != clean.splits[role].labels) == share
    moves = np.bincount((noisy.train.labels - clean.train.labels) % 5)[1:]
    np.testing.assert_allclose(moves, 0.1 * len(clean.train.labels), rtol=0.15)
    assert noisy.fingerprint() == split(EVEN, seed=3, label_noise=0.4).fingerprint()


def test_a_tail_falls_geometrically_in_one_order_and_keeps_every_class():
    tail = split(EVEN, imbalance=16, validation_fraction=0.2)
    counts = {role: np.bincount(part.labels) for role, part in tail.splits.items()}
    assert sorted(counts["train"]) == [40, 80, 160, 320, 640] and set(counts["test"]) == {200}
    np.testing.assert_array_equal(4 * counts["validation"], counts["train"])
    np.testing.assert_array_equal(tail.train.inputs[:, 0] % 5, tail.train.labels)
    assert sorted(np.bincount(split(EVEN, imbalance=1e30).validation.labels)) == [1, 1, 1, 1, 80]
    assert len({np.bincount(split(EVEN, imbalance=9, seed=n).train.labels).argmax() for n in range(5)}) > 1


def test_a_tables_sets_become_masks(tmp_path):
    (tmp_path / "train.csv").write_text("a,Candidates\n1,cat| Dog\n2,dog\n3,emu|dog|dog\n4,1.0|cat\n")
    (tmp_path / "val.csv").write_text("a,candidates,label\n5,cat|emu,Emu\n")
    dataset = split(load(tmp_path), validation_fraction=0)
    assert (dataset.class_names, dataset.feature_names) == (("1", "cat", "dog", "emu"), ("a",))
    assert dataset.train.labels.tolist() == [[0, 1, 1, 0], [0, 0, 1, 0], [0, 0, 1, 1], [1, 1, 0, 0]]
    assert dataset.test.labels.tolist() == [3] and not dataset.true_labels


def test_a_column_of_that_name_may_be_a_feature(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,candidates,label\n1,3,x\n2,4,y\n")
    assert load(path).class_names == load(path, features=["candidates"]).class_names == ("x", "y")
    path.write_text("a,candidates,won\n1,3,x\n2,4,y\n")
    with pytest.raises(InputError, match="no label column"):
        load(path)


@pytest.mark.parametrize(
    ("last", "cause"),
    [("3,,a", "row 4 has an empty set"), ("3,|,a", "row 4 has an empty"), ("3,a,c", "row 4.*'c'")],
)
def test_an_empty_set_or_an_unknown_class_is_named_by_its_row(tmp_path, last, cause):
    (tmp_path / "t.csv").write_text(f"x1,candidates,label\n1,a|b,a\n2,b,b\n{last}\n")
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "t.csv")


def test_arrays_give_true_labels_to_the_test_split_alone(tmp_path):
    np.savez(
        tmp_path / "all.npz", x=X, y=np.array(list("abc"))[TRUTH], candidates=SETS, class_names=list("abc")
    )
    np.savez(tmp_path / "sets.npz", x_train=X, candidates_train=SETS, x_test=X + 7, y_test=TRUTH)
    bare = split(from_arrays(X, candidates=SETS))
    for known in map(split, [from_arrays(X, TRUTH, candidates=SETS), load(tmp_path / "all.npz")]):
        np.testing.assert_array_equal(known.test.labels, truth_of(known.test))
        np.testing.assert_equal((known.train, known.validation), (bare.train, bare.validation))
    assert bare.test.has_sets and bare.validation.has_sets
    np.testing.assert_array_equal(split(load(tmp_path / "sets.npz")).test.labels, TRUTH)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"candidates": SETS & (ROWS[:40, None] != 7)}, "row 7 .* empty set"),
        ({"candidates": SETS, "y_train": TRUTH + (ROWS[:40] == 5)}, "row 5 has the class '3'"),
        ({"candidates": SETS, "y_train": SETS.argmin(1)}, "lie outside their sets"),
        ({"candidates": SETS / 2}, "must be booleans"),
        ({"candidates": SETS[1:]}, "has shape"),
        ({"candidates": SETS, "class_names": ["a", "b"]}, r"shape \(N, 2\)"),
        ({"candidates": SETS, "x_validation": X + 7, "y_validation": TRUTH}, "validation split has no cand"),
        ({}, "y_train is missing"),
    ],
)
def test_wrong_arrays_are_named(arrays, cause):
    with pytest.raises(InputError, match=cause):
        split(from_arrays(X, **arrays))


def write_table(path, names, separator="|", **columns):
    names = np.array(list(names))
    table = {"a": X[:, 0], "candidates": [separator.join(names[row]) for row in SETS]}
    pd.DataFrame(table | {name: names[classes] for name, classes in columns.items()}).to_csv(
        path, index=False
    )
    return path


@pytest.mark.parametrize("names", [("Cat", "dog", "emu"), "123"])
def test_true_labels_under_another_name_are_not_trained_on(tmp_path, names):
    path = write_table(tmp_path / "t.csv", names, other=ROWS[:40] // 14, species=TRUTH)
    with pytest.raises(InputError, match=r"'species'.*--label-column.*--features"):
        load(path)
    assert load(path, label_column="species").feature_names == ("a", "other")
    assert load(path, features=["species"]).feature_names == ("species",)


def test_a_feature_that_lies_in_the_sets_by_chance_is_kept(tmp_path):
    (tmp_path / "t.csv").write_text("a,candidates\n" + "1,1|2\n1,1|3\n" * 20)
    assert load(tmp_path / "t.csv").feature_names == ("a",)


@pytest.mark.parametrize("names", ["abc", "123"])
@pytest.mark.parametrize("separator", "; ,")
def test_sets_with_another_separator_are_refused(tmp_path, names, separator):
    with pytest.raises(InputError, match="separate a set's classes"):
        load(write_table(tmp_path / "t.csv", names, separator, label=TRUTH))


def test_a_tables_true_labels_must_mostly_lie_in_their_sets(tmp_path):
    with pytest.raises(InputError, match="lie outside their sets"):
        load(write_table(tmp_path / "t.csv", "abc", label=SETS.argmin(1)))


def test_a_table_of_only_empty_sets_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("a,candidates\n1,|\n2,\n")
    with pytest.raises(InputError, match="row 2 has an empty set"):
        load(tmp_path / "t.csv")


def test_noise_must_leave_the_true_class_the_likeliest():
    split(EVEN, label_noise=0.79)
    with pytest.raises(InputError, match="below 4/5"):
        split(EVEN, label_noise=0.8)


@pytest.mark.parametrize("names", [{}, {"class_names": ["0", "1", "2"]}])
def test_a_test_split_of_sets_alone_is_read_for_a_model(tmp_path, names):
    np.savez(tmp_path / "s.npz", x_train=X, y_train=TRUTH, x_test=X[:9], candidates_test=SETS[:9], **names)
    part, _ = read_split(tmp_path / "s.npz", Request(shape=(1,), class_names=["2", "1", "0"]))
    np.testing.assert_array_equal(part.labels, SETS[:9, ::-1])

import numpy as np
import pytest

from mpjax.data import copies, from_arrays, split
from mpjax.data.labels import is_long_tailed


def numbered(*counts, **held_out):
    """Grouped by class, as in a folder. Each image's two pixels spell its index."""
    labels = np.repeat(np.arange(len(counts)), counts)
    return from_arrays(np.stack(np.divmod(np.arange(len(labels)), 256), 1)[:, None], labels, **held_out)


def ids(part):
    return {256 * int(high) + int(low) for high, low in part.images.reshape(-1, 2)}


def test_splits_are_stratified_and_partition_the_data():
    source = numbered(500, 300, 200)
    dataset = split(source)
    parts = dataset.train, dataset.validation, dataset.test
    assert [np.bincount(part.labels).tolist() for part in parts] == [
        [360, 216, 144],
        [40, 24, 16],
        [100, 60, 40],
    ]
    assert set.union(*map(ids, parts)) == set(range(1000))
    for part in parts:
        np.testing.assert_array_equal(part.labels, source.train.labels[sorted(ids(part))])
    assert "no test split" in dataset.notes[-1]


def test_subsets_are_nested_and_leave_the_other_splits_alone():
    source = numbered(500, 300, 200)
    small, large, whole = (split(source, train_size=size) for size in (50, 101, None))
    assert np.bincount(small.train.labels).tolist() == [25, 15, 10] and len(large.train.labels) == 101
    assert ids(small.train) < ids(large.train) < ids(whole.train)
    assert ids(small.validation) == ids(whole.validation) and ids(small.test) == ids(whole.test)


def test_the_seed_alone_decides():
    source = numbered(50, 50)
    assert split(source).fingerprint() == split(source).fingerprint() != split(source, seed=1).fingerprint()
    assert ids(split(source, validation_fraction=0).test) == ids(split(source).test)


def test_the_draws_and_fingerprints_of_the_first_release_are_kept():
    """A stored run finds its data by the fingerprint, and its test split by drawing it again."""
    source = from_arrays(np.arange(80).reshape(20, 2, 2), np.arange(20) % 2)
    dataset = split(source, validation_fraction=0.25, train_size=6, seed=7)
    drawn = {role: (part.images[:, 0, 0, 0] // 4).tolist() for role, part in dataset.splits.items()}
    assert drawn == {"train": [3, 4, 11, 12, 15, 18], "validation": [2, 7, 13, 14], "test": [1, 5, 6, 8]}
    assert (source.fingerprint(), dataset.fingerprint()) == ("9573735620984910", "c6ec80b44c1f78b2")


def test_what_a_model_was_trained_on_is_never_held_out(refused):
    def in_first_half(images):
        return images[:, 0, 1, 0] % 50 < 25

    dataset = split(numbered(50, 50), trained_on=in_first_half)
    assert (len(dataset.validation.labels), len(dataset.test.labels)) == (8, 20)
    assert all(index % 50 >= 25 for index in ids(dataset.validation) | ids(dataset.test))
    refused("--init-from", split, numbered(20, 5), trained_on=in_first_half)


def test_splits_that_the_data_has_are_kept():
    x, y = np.full((2, 1, 2), 200), [0, 1]
    source = numbered(5, 5, x_test=x, y_test=y, x_validation=x, y_validation=y)
    for fraction in (0, 0.5):
        dataset = split(source, validation_fraction=fraction)
        assert (dataset.fingerprint(), dataset.notes) == (source.fingerprint(), source.notes)
    assert split(numbered(5, 5), validation_fraction=0).validation is None


@pytest.mark.parametrize("seed", range(5))
def test_rare_classes_are_always_trained_on(seed):
    dataset = split(numbered(100, 1, 2, 1), validation_fraction=0.9, train_size=4, seed=seed)
    assert dataset.train.labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("counts", "options", "cause"),
    [
        ((1, 1), {}, "as the test split"),
        ((2, 1), {}, "--validation-fraction"),
        ((50, 50), {"train_size": 73}, "to 72"),
        ((50, 50), {"train_size": 1}, "from 2"),
        ((50, 50), {"validation_fraction": 1}, "below 1"),
        ((50, 50), {"validation_fraction": float("nan")}, "nan"),
        ((50, 50), {"seed": -1}, "seed"),
    ],
)
def test_impossible_requests(counts, options, cause, refused):
    refused(cause, split, numbered(*counts), **options)


def in_training(dataset):
    return [(dataset.train.inputs == row).all(1).any() for row in dataset.test.inputs]


def test_copies_stay_on_one_side_unless_they_are_bound_to_occur():
    rng = np.random.default_rng(0)
    labels = np.tile(rng.integers(2, size=200), 5)
    assert not any(in_training(split(from_arrays(np.tile(rng.normal(size=(200, 3)), (5, 1)), labels))))
    for columns in (3, 7):
        drawn = split(from_arrays(rng.integers(2, size=(1000, columns)), labels))
        unique = split(from_arrays(rng.normal(size=(1000, 1)), labels))
        np.testing.assert_array_equal(drawn.test.labels, unique.test.labels)
        assert drawn.test_copies == 0


def test_copies_of_an_image_stay_on_one_side():
    images = np.tile(np.random.default_rng(0).integers(256, size=(100, 4, 4)), (5, 1, 1))
    dataset = split(from_arrays(images, np.arange(500) % 2))
    parts = [{image.tobytes() for image in part.images} for part in dataset.splits.values()]
    assert list(map(len, parts)) == [72, 8, 20] and len(set.union(*parts)) == 100


@pytest.mark.parametrize("shape", [(3,), (4, 4)])
def test_copies_in_a_given_test_split_are_counted_or_refused(shape, refused):
    x, y = np.random.default_rng(0).integers(256, size=(100, *shape)), np.arange(100) % 2
    assert split(from_arrays(x[:60], y[:60], x[53:], y[53:]), validation_fraction=0).test_copies == 7
    refused("90 of the 100 test examples", split, from_arrays(x, y, x, y))


ROUNDINGS = {"six decimals": lambda x: x.round(6), "float32": np.float32, "float16": np.float16}


@pytest.mark.parametrize("rounding", ROUNDINGS.values(), ids=ROUNDINGS)
@pytest.mark.parametrize("columns", [3, 300])
def test_copies_with_fewer_digits_are_copies(columns, rounding, refused):
    rng = np.random.default_rng(0)
    x, y = np.c_[rng.normal(size=(200, columns)), np.arange(200)], np.arange(200) % 2
    dataset = split(from_arrays(np.r_[x, rounding(x)], np.r_[y, y]))
    assert not set(dataset.train.inputs[:, -1]) & set(dataset.test.inputs[:, -1])
    refused("are copies of training", split, from_arrays(x, y, rounding(x), y))


@pytest.mark.parametrize("shape", [(3000, 1), (3000, 2), (300, 20)])
def test_rows_that_are_only_close_are_no_copies(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape)
    for rows in (
        x,
        np.arange(x.size).reshape(shape) / 7,
        x.repeat(3, 0)[: len(x)] + rng.normal(0, 0.1, shape),
    ):
        assert len(set(copies.numbers({"all": rows})["all"])) == len(rows)


@pytest.mark.parametrize("columns", [5, 768])
def test_trained_rows_are_known_at_two_decimals_however_wide(columns):
    trained, new = np.random.default_rng(0).normal(size=(2, 500, columns))
    known = copies.near_hashes(trained, len(trained))
    assert copies.are_among(trained.round(2), known).mean() > 0.97 and not copies.are_among(new, known).any()


def test_the_folds_test_each_example_once_and_train_on_as_many():
    folds = [split(numbered(251, 152, 100, 1), fold=fold) for fold in range(5)]
    tested = [index for dataset in folds for index in ids(dataset.test)]
    assert sorted(tested) == list(range(503))  # The last is its class's only example.
    assert np.ptp([np.bincount(dataset.test.labels) for dataset in folds], axis=0).max() == 1
    assert len({len(dataset.train.labels) for dataset in folds}) == 1
    assert all(503 in ids(dataset.train) for dataset in folds)


def test_groups_and_copies_lie_in_one_fold_and_are_one_unit():
    rows = np.arange(300)
    x = np.c_[rows // 2, np.random.default_rng(0).normal(size=(150, 2))[rows // 2]]  # Each comes twice.
    source = from_arrays(x, rows // 6 % 2, groups=rows // 3)  # Six rows are linked.
    tested = []
    for dataset in (split(source, fold=fold) for fold in range(5)):
        units = [part.inputs[:, 0] // 3 for part in dataset.splits.values()]
        assert sum(len(set(each)) for each in units) == 50
        assert len(set(zip(units[-1], dataset.test_units, strict=True))) == len(set(dataset.test_units)) == 10
        tested += set(units[-1])
    assert sorted(tested) == list(range(50))


def test_folds_need_enough_examples_and_no_test_split(refused):
    refused("too few for 5 folds", split, numbered(2, 2), fold=0)
    refused("from 0 to 4", split, numbered(50, 50), fold=5)
    refused("no test split", split, numbered(50, 50, x_test=np.ones((1, 1, 2), int), y_test=[0]), fold=0)


@pytest.mark.parametrize("condition", [{"label_noise": 0.3}, {"imbalance": 10}])
def test_the_validation_labels_are_the_same_at_any_training_size(condition):
    source = numbered(300, 301, 302)
    small, large, whole = (split(source, train_size=size, **condition) for size in (30, 200, None))
    np.testing.assert_equal([small.validation, large.validation], [whole.validation] * 2)


@pytest.mark.parametrize(
    ("counts", "is_tail"), [((99, 99, 1), False), ((99, 99, 4), False), ((99, 99, 5), True), ((99, 1), True)]
)
def test_a_few_stray_labels_are_no_long_tail(counts, is_tail):
    assert is_long_tailed(counts) == is_tail

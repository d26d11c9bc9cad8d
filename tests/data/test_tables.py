import numpy as np
import pytest

from mpjax.data import from_arrays, limits, load, split

CLEAN = "a,b,label\n1.5,-2,cat\n0.1,1000,NA\n0,3,cat\n7,4,NA\n"
X, Y = [[1.5, -2], [0.1, 1000], [0, 3], [7, 4]], ["cat", "NA", "cat", "NA"]
SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows and columns": "\n" + CLEAN.replace("\n", ",,\n,,,,\n\n"),
    "title": "Cats, by size\nClass\n\n" + CLEAN,
    "title and semicolons": "sep=;\nA, b, c\nd, e\n" + CLEAN.replace(",", ";").replace(".", ","),
    "padded": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "quoted": CLEAN.replace("cat", '"cat"').replace("1.5", '"1,5"').replace("0.1", '"0,1"'),
    "index": "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())),
    "other numerals": CLEAN.replace("1000", "1E+03").replace("-", "−").replace("\n0,", "\n-0.0,"),
    "label first": "label,a,b\n" + "".join(f"{y},{a},{b}\n" for (a, b), y in zip(X, Y, strict=True)),
}


@pytest.fixture
def write(tmp_path):
    def write(text, name="t.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_equals_the_arrays(spelling, write):
    dataset = load(write(SPELLINGS[spelling]))
    np.testing.assert_array_equal(dataset.train.inputs, np.array(X), strict=True)
    assert (dataset.feature_names, dataset.label_column) == (("a", "b"), "label")
    assert dataset.fingerprint() == from_arrays(X, Y).fingerprint()


def test_numbers_survive_to_the_last_digit(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(50, 2)), np.arange(50) % 12
    np.savetxt(tmp_path / "t.csv", np.c_[x, y], delimiter=",", header="a,b,Target", comments="")
    assert load(tmp_path / "t.csv").fingerprint() == from_arrays(x, y).fingerprint()


def test_labels_stay_text(write):
    dataset = load(write("a,y\nTrue,01\nFALSE,1\n2,1.0\n3,None\n4,none\n"))
    assert dataset.class_names == ("01", "1", "None", "none")
    assert dataset.train.inputs.ravel().tolist() == [1, 0, 2, 3, 4]
    assert "'01'" in dataset.notes[0] and "case: 'None', 'none'" in dataset.notes[1]


def test_label_column(write, refused):
    path = write("id,y,Kind\n1,2,u\n3,4,v\n5,6,u\n7,8,v\n")
    dataset = split(load(path, label_column="kind"), validation_fraction=0)
    assert (dataset.feature_names, dataset.label_column) == (("id", "y"), "Kind")
    assert "'id' counts as a feature" in dataset.notes[0]
    refused(["'sort'", "'Kind'"], load, path, label_column="sort")
    refused("not a table", load, "digits", label_column="y")
    refused("--image-size", load, path, image_size=8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Title\n\n" + CLEAN.replace("1000", ""), "row 5, column 'b' is empty"),
        (CLEAN.replace("1000", "n/a"), "row 3, column 'b' holds 'n/a'"),
        (CLEAN.replace("1000", "inf"), "row 3, column 'b' holds 'inf'"),
        (CLEAN.replace("1000", "1_000"), "'1_000'"),
        (CLEAN.replace("1000", '"1,000"'), "one decimal mark"),
        ('a,y\n"1,000",u\n2,v\n', "decimal or thousands"),
        ("a;y\n1.200;u\n2;v\n", "decimal or thousands"),
        (CLEAN.replace("1.5", "1,5"), "row 2 has a value in column 4"),
        (CLEAN + "1,2,cat\n" * 200 + "1,2,3,cat\n", "line 206"),
        (CLEAN + "8,9\n", "row 6, column 'label' has no label"),
        (CLEAN.replace("label", "kind"), "no label column"),
        (CLEAN.replace("a,b", "a,y"), "several label columns"),
        (CLEAN.replace("a,b", "a,a"), "'a' twice"),
        (CLEAN.replace("NA", "cat"), "only one class"),
        ("1,2,y\n3,4,n\n5,6,y\n", "where its header should be"),
        ("a,y\n1,2\n3,0.37\n", "row 3, column 'y' holds 0.37"),
        ("label\ncat\ndog\n", "no features"),
        ("a,label\n", "no rows"),
        ("", "empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("," * limits.MAX_COLUMNS + "y\n", "columns a table"),
        ("a," * 9_999 + "y" + "\n" * 20_000, "cells a table"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bad_tables(text, cause, write, refused):
    refused(["t.csv", cause], load, write(text))


def test_a_large_file_is_refused_unread(write, refused, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 10)
    refused("10 bytes", load, write(b"\xff" * 11))


def test_a_folder_of_tables(write, tmp_path, refused):
    write("label;b;a\nNA;2;1\n", "Test.csv")
    refused("no train table", load, tmp_path)
    write(CLEAN, "train.csv")
    assert load(tmp_path).fingerprint() == from_arrays(X, Y, [[1, 2]], ["NA"]).fingerprint()
    write("a,b,label\n1,2,fox\n", "val.csv")
    refused(["val.csv", "'fox'"], load, tmp_path)


def test_features_in_arrays(tmp_path, refused):
    np.savez(tmp_path / "a.npz", X=np.array(X, np.float32), y=Y)
    dataset = load(tmp_path / "a.npz")
    assert (dataset.train.inputs.dtype, dataset.feature_names) == (np.float64, None)
    assert from_arrays([[0], [1]], [0, 1]).notes == ()
    refused("--image-size", load, tmp_path / "a.npz", image_size=4)
    refused("nan at [1, 0]", from_arrays, [[0, 1], [np.nan, 2]], [0, 1])
    refused("(1, 3)", from_arrays, X, Y, [[1, 2, 3]], ["cat"])


def test_tables_are_named_as_folders_are_and_may_lack_labels(tmp_path):
    (tmp_path / "iris_train.csv").write_text("a,label\n1,x\n2,y\n3,x\n4,y\n")
    (tmp_path / "iris_dev.csv").write_text("a,label\n5,y\n")
    (tmp_path / "iris_test.csv").write_text("a\n6\n7\n")
    dataset = load(tmp_path)
    assert dataset.test.inputs.tolist() == [[5]] and "iris_test.csv: has no label column" in dataset.notes[0]

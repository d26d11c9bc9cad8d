import gzip
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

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
    "R": '"a" "b" "label"\n' + "".join(f'"{n}" {a} {b} "{Y[n]}"\n' for n, (a, b) in enumerate(X)),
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


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.tsv.gz", "t.csv.xz"])
def test_other_formats_equal_the_csv(name, tmp_path):
    frame = pd.DataFrame(
        {"a": [0.1, None, 3], "b": ["u", "v", None], "c": [True, False, True], "y": [1, 2, 1]}
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    if name.endswith(".parquet"):
        pytest.importorskip("pyarrow")
        frame.to_parquet(tmp_path / name)
    elif name.endswith(".xlsx"):
        pytest.importorskip("openpyxl")
        frame.to_excel(tmp_path / name)
    else:
        frame.to_csv(tmp_path / name, sep="\t" if "tsv" in name else ",")
    dataset = load(tmp_path / name)
    np.testing.assert_array_equal(dataset.train.inputs, [[0.1, 0, 1], [np.nan, 1, 0], [3, np.nan, 1]])
    assert dataset.fingerprint() == load(tmp_path / "t.csv").fingerprint()


def test_a_missing_engine_is_named(write, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    refused("mpjax[tables]", load, write("", "t.parquet"))


def test_a_wide_table_loads(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 7000))
    pd.DataFrame(x).assign(label=["a;b", "c"]).to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_array_equal(load(tmp_path / "t.csv").train.inputs, x)


def test_spellings_of_a_label_are_one_class(write):
    labels = [
        "Benign\u200b\0",
        "benign",
        "benign",
        "not\xa0benign",
        "not benign",
        "not benign",
        "A",
        "a",
        "Aa",
        "AA",
    ]
    labels += ["Aabb", "aabb", "hid", "hId"]
    dataset = load(write("v,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels))))
    named = [dataset.class_names[label] for label in dataset.train.labels]
    assert named == ["benign"] * 3 + ["not benign"] * 3 + labels[6:]


def test_a_footnote_is_no_class(write):
    dataset = load(write("label,a,b\ncat,1,2\ndog,3,\ndog,4,4\n\uff24og.,5,6\nSource: a survey\n"))
    assert (dataset.class_names, dataset.train.labels.tolist()) == (("cat", "dog"), [0, 1, 1, 1])


def test_a_copy_of_the_labels_is_refused(write, refused):
    path = write("size,target,diagnosis\n" + "".join(f"{n}.5,{n % 2},{'BM'[n % 2]}\n" for n in range(30)))
    refused("'target' is a copy", load, path, label_column="diagnosis")
    refused("'diagnosis' is a copy", load, path)
    assert load(path, features=["size"]).feature_names == ("size",)


@pytest.mark.parametrize(
    ("cells", "is_copy"),
    [("B" * 199 + "M" * 101, True), ([""] * 200 + ["M"] * 100, True), ("B" * 190 + "M" * 110, False)],
    ids=["a slip", "missing values", "a strong feature"],
)
def test_a_near_copy_of_the_labels_is_refused(cells, is_copy, write, refused):
    path = write("a,b,label\n" + "".join(f"{n}.5,{cell},{n // 200}\n" for n, cell in enumerate(cells)))
    if is_copy:
        refused("'b' is a copy", load, path)
    else:
        assert load(path).feature_names == ("a", "b")


def test_a_rare_word_among_a_few_numbers_is_a_category(write):
    cells = ["0", "1", "2"] * 100 + ["3+"] * 10
    dataset = load(write("a,label\n" + "".join(f"{cell},{n % 2}\n" for n, cell in enumerate(cells))))
    assert dataset.categories == {"a": ["0", "1", "2", "3+"]}


def test_a_measurement_is_no_label_but_many_small_classes_are(refused):
    refused("214 values in 442 rows", from_arrays, *load_diabetes(return_X_y=True))
    assert len(from_arrays(np.arange(990)[:, None], np.arange(990) // 10 * 3).class_names) == 99


def test_numbers_survive_to_the_last_digit(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(50, 2)), np.arange(50) % 12
    np.savetxt(tmp_path / "t.csv", np.c_[x, y], delimiter=",", header="a,b,Target", comments="")
    assert load(tmp_path / "t.csv").fingerprint() == from_arrays(x, y).fingerprint()


def test_labels_stay_text(write):
    dataset = load(write("a,y\nTrue,01\nFALSE,1\n2,1.0\n3,None\n4,EU\n"))
    assert dataset.class_names == ("01", "1", "EU", "None")
    assert dataset.train.inputs.ravel().tolist() == [1, 0, 2, 3, 4]


def test_na_may_be_a_region_and_y_a_feature(write):
    dataset = load(write("y,label\n1.5,NA\n2,EU\n3,AS\n"))
    assert (dataset.class_names, dataset.feature_names) == (("AS", "EU", "NA"), ("y",))


def test_the_header_of_a_joined_file_is_no_example(write):
    assert load(write(f"{CLEAN}\ufeff{CLEAN}")).fingerprint() == from_arrays(2 * X, 2 * Y).fingerprint()


@pytest.mark.parametrize("form", ["{} kg", "{} USD", "₹{}", "({})", "{}°", "0 days 00:00:{}", "{} kg/m2"])
def test_numbers_with_a_unit_are_refused_and_a_few_are_words(form, refused):
    cells = [form.format(n / 2) for n in range(100)]
    frame = pd.DataFrame({"a": np.sin(range(100)), "w": cells, "label": np.arange(100) % 2})
    refused(["column 'w'", "not a plain"], load, frame)
    assert load(frame.assign(w=[f"{n % 3}0 mg" for n in range(100)])).feature_names == ("a", "w")
    assert load(frame.assign(w=[f"{n}.jpg" for n in range(100)])).feature_names == ("a",)


@pytest.mark.parametrize("code", [-999, 9999, 0])
def test_a_code_for_gaps_asks(code, refused):
    rows, numbers = np.arange(200), np.random.default_rng(0).normal(1000, 5, 200)
    frame = pd.DataFrame({"a": np.where(rows % 7, numbers, code), "label": rows % 2})
    refused(["column 'a'", "empty those cells", "--features"], load, frame)
    assert load(frame, features=["a"]).feature_names == ("a",)
    assert load(frame.assign(a=np.where(rows % 7, np.exp(numbers / 5 - 200), 0))).feature_names == ("a",)


def test_an_empty_frame_is_refused(refused):
    refused("has no rows", load, pd.DataFrame({"a": [], "label": []}))


def test_label_column(write, refused):
    path = write("a,y,Kind\n1,2,u\n3,4,v\n5,6,u\n7,8,v\n")
    dataset = split(load(path, label_column="kind"), validation_fraction=0)
    assert (dataset.feature_names, dataset.label_column) == (("a", "y"), "Kind")
    refused(["'sort'", "'Kind'"], load, path, label_column="sort")
    refused("not a table", load, "digits", label_column="y")
    refused("--image-size", load, path, image_size=8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Title\n\n" + CLEAN.replace("1000", "lost"), "row 5, column 'b' holds 'lost'"),
        ("a,y\n$5,u\n$7.50,v\n$9,u\n", "row 2, column 'a' holds '$5'"),
        ("a,y\n" + "".join(f"{n}.5,u\n<LOD,v\n" for n in range(30)), "row 3, column 'a' holds '<LOD'"),
        (CLEAN + "8,9,#N/A\n", "spreadsheet's error"),
        (CLEAN + "8,9,?\n", "means missing"),
        ("a,y\n1,0\n2,1\n3,NA\n", "means missing"),
        ("a,y\n1,male\n2,female\n3,NA\n", "means missing"),
        ("a,y\n1,yes\n2,no\n3,NULL\n", "means missing"),
        ("a,y\n1,-1\n2,0\n3,1\n4,2\n", "may mean 'unlabelled'"),
        ("a;y\n3\xa0501,54;u\n2\u202f100,5;v\n1\xa0000;u\n", "not a plain, finite number"),
        (CLEAN + "8,9,0|2\n", "several classes"),
        ("a,target\n" + "".join(f"{n}.5,{n % 204}\n" for n in range(300)), "204 values in 300 rows"),
        ("x,y,z,activity\n1,2,3,run\n4,5,6,sit\n", "which of 'x', 'y', 'z', 'activity'"),
        ("5.1,3.5,setosa\n4.9,3.0,virginica\n", "where its header should be"),
        ("p,x,x\ne,x,b\np,b,x\n", "where its header should be"),
        ("% Iris\n@RELATION iris\n@attribute a real\n@data\n1,x\n", "ARFF"),
        (CLEAN.replace("1000", "inf"), "row 3, column 'b' holds 'inf'"),
        (CLEAN.replace("1000", "1_000"), "'1_000'"),
        (CLEAN.replace("1000", '"1,000"'), "one decimal mark"),
        ('a,y\n"1,000",u\n2,v\n', "decimal or thousands"),
        ("a;y\n1.200;u\n2;v\n", "decimal or thousands"),
        (CLEAN.replace("1.5", "1,5"), "row 2 has a value in column 4"),
        (CLEAN + "1,2,cat\n" * 200 + "1,2,3,cat\n", "line 206"),
        (CLEAN + "8,9\n", "row 6, column 'label' has no label"),
        (CLEAN.replace("label", "kind"), "no label column"),
        (CLEAN.replace("a,b", "a,class"), "several label columns"),
        (CLEAN.replace("a,b", "a,a"), "'a' twice"),
        (CLEAN.replace("NA", "cat"), "only one class"),
        ("1,2,y\n3,4,n\n5,6,y\n", "where its header should be"),
        ("a,y\n1,2\n3,0.37\n", "row 3, column 'y' holds '0.37'"),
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


def test_features_that_leave_no_label_column(write, refused):
    path = write(CLEAN)
    refused("leave it out of --features", lambda: load(path, label_column="label", features=["a", "label"]))
    refused("; add one", lambda: load(write("a,b\n1,2\n3,4\n"), features=["a", "b"]))


def test_a_large_file_is_refused_unread(write, refused, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 10)
    refused("10 bytes", load, write(b"\xff" * 11))
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 100)
    refused("100 bytes", load, write(gzip.compress(b"a" * 1000), "t.csv.gz"))


def test_a_folder_of_tables(write, tmp_path, refused):
    write("label;b;a\nNA;2;1\n", "Test.csv")
    refused("no train table", load, tmp_path)
    write(CLEAN, "train.csv")
    assert load(tmp_path).fingerprint() == from_arrays(X, Y, [[1, 2]], ["NA"]).fingerprint()
    write("a,b,label\n1,2,fox\n", "val.csv")
    refused(["val.csv", "row 2", "'fox'"], load, tmp_path)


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
    assert dataset.test.inputs.tolist() == [[5]] and "iris_test.csv: has no label column" in dataset.notes[1]

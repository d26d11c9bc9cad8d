"""The role that each column gets, the questions that are asked in place of a guess, and groups."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from mpjax.data import from_arrays, load, split
from mpjax.data.dataset import Request
from mpjax.data.sources import read_inputs, read_sample
from mpjax.data.tables.cells import RawTable
from mpjax.data.tables.roles import of_features
from mpjax.data.tables.schema import Schema

ROWS = np.arange(800)


def roles(frame, **options):
    return {column.name: column.role for column in load(frame, **options).schema.columns}


def patients(seed=0, count=100, **columns):
    """Each patient has eight similar rows and a random label. `who` is in `x` itself, to be found again."""
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(count), 8)
    features = rng.normal(size=(count, 3))[who] + rng.normal(0, 0.01, (len(who), 3))
    frame = pd.DataFrame(features, columns=list("abc")).assign(w=who + rng.random(len(who)) / 2)
    return frame.assign(label=rng.integers(2, size=count)[who], **columns)


def assert_patients_stay_whole(dataset):
    column = (dataset.feature_names or "abcw").index("w")
    seen = [set(part.inputs[:, column].astype(int)) for part in split(dataset).splits.values()]
    assert all(seen) and sum(map(len, seen)) == len(set.union(*seen))


@pytest.mark.parametrize(
    "name", ["PatientID", "Subject No", "ID", "user", "MRN", "patient_nbr", "id_patient"]
)
@pytest.mark.parametrize("form", [lambda n: n + 1001, lambda n: [f"P{each}" for each in n]], ids=["n", "Pn"])
def test_an_identifier_that_repeats_is_the_group(name, form):
    frame = patients(**{name: form(ROWS // 8)})
    for each in (frame, frame.sample(frac=1, random_state=0), frame.sort_values("label", kind="stable")):
        dataset = load(each)
        assert dataset.feature_names == ("a", "b", "c", "w") and f"grouped by {name!r}" in dataset.notes[0]
        assert_patients_stay_whole(dataset)


def test_a_dozen_patients_are_groups_too():
    assert_patients_stay_whole(load(patients(count=12, patient=np.arange(96) // 8)))


@pytest.mark.parametrize(
    "values",
    [ROWS // 8 + 1001, [f"name {chr(0x4E00 + n)}" for n in ROWS // 8], np.sin(ROWS // 8)],
    ids=["numbers", "names", "a measurement that is taken once"],
)
def test_a_column_that_fixes_the_label_asks_and_each_flag_settles_it(values, refused):
    frame = patients(who=values)
    refused(["'who'", "--group", "--ignore", "--features"], load, frame)
    refused("'who'", load, frame, features=["a"])
    assert_patients_stay_whole(load(frame, group="WHO"))
    assert roles(frame, ignore=["who"])["who"] == "ignored"
    assert load(frame, features=["a", "who"]).feature_names == ("a", "who")
    assert "who" in load(frame.assign(patient_id=ROWS // 8)).feature_names


def test_fractions_that_one_sample_rounds_are_no_subjects():
    is_known, acid = ROWS < 400, np.random.default_rng(0).integers(100, size=800) / 100
    table = RawTable.of(pd.DataFrame({"acid": np.where(is_known, acid, acid + 0.005), "b": np.sin(ROWS)}))
    columns = of_features(table, ["acid", "b"], Request(), is_known.astype(int), labels_are_files=True)
    assert [column.role for column in columns] == ["number", "number"]


def test_subjects_that_are_numbered_cases_first_ask(refused):
    refused("--group 'nr'", load, patients(nr=ROWS // 8).assign(label=ROWS < 400))


def test_of_several_identifiers_the_outer_is_the_group_and_crossed_ones_ask(refused):
    assert roles(patients(visit_id=ROWS // 2, patient_id=ROWS // 8))["patient_id"] == "group"
    refused(["'doctor_id'", "--group"], load, patients(doctor_id=ROWS % 31, patient_id=ROWS // 8))


def test_groups_of_arrays_join_up_through_copies(tmp_path, refused):
    frame = patients()
    x, y, groups = frame[list("abcw")].to_numpy(), frame["label"], [f"P{n}" for n in ROWS // 8]
    assert_patients_stay_whole(from_arrays(x, y, groups=groups))
    assert_patients_stay_whole(from_arrays(frame.drop(columns="label"), y, groups=groups))
    np.savez(tmp_path / "a.npz", embeddings=x, labels=y, groups=groups)
    assert_patients_stay_whole(load(tmp_path / "a.npz"))
    x[8::16] = x[::16]  # each second patient has a row of the one before
    assert_patients_stay_whole(from_arrays(x, y, groups=groups))
    refused("one for each", from_arrays, x, y, groups=groups[1:])


@pytest.mark.parametrize(
    ("rows", "change"),
    [
        (4, lambda x: x),
        (1, lambda x: x),
        (4, lambda x: x.assign(patient_id=[f"{n:04}" for n in x["patient_id"]])),
        (4, lambda x: x.rename(columns={"patient_id": "Patient ID"})),
    ],
    ids=["plainly", "one row each", "with zeros", "renamed"],
)
def test_a_group_in_two_given_splits_is_refused(rows, change, tmp_path, refused):
    frame = patients(patient_id=ROWS // 8)
    frame[rows > ROWS % 8].to_csv(tmp_path / "train.csv", index=False)
    change(frame[7::8]).to_csv(tmp_path / "test.csv", index=False)
    refused(["test.csv", "100 values of 'patient_id'", "--ignore"], load, tmp_path)
    dataset = load(tmp_path, ignore=["patient_id"])
    assert ("both sides" in dataset.notes[0]) == (rows > 1)
    frame[7::8].drop(columns="patient_id").to_csv(tmp_path / "test.csv", index=False)
    refused("lacks the group 'patient_id'", load, tmp_path)


@pytest.mark.parametrize("name", ["groups", "patient_id", "subjects"])
def test_arrays_name_their_groups_and_keep_them_in_one_split(name, tmp_path, refused):
    frame, path, who = patients(), tmp_path / "a.npz", ROWS // 8
    x, y = frame[list("abcw")].to_numpy(), frame["label"].to_numpy()
    np.savez(path, x=x, y=y, **{name: who})
    assert_patients_stay_whole(load(path))
    for request in (Request(labelled=False), Request(shape=(4,))):
        np.testing.assert_array_equal(read_sample(path, request).groups, load(path).group_hashes["train"])
    np.savez(path, x=x[8:], y=y[8:], x_test=x[:9], y_test=y[:9], **{name: who[8:], f"{name}_test": who[:9]})
    refused("shares 1 groups", load, path)
    refused(
        "shares 1 groups", from_arrays, x[8:], y[8:], x[:9], y[:9], groups=who[8:], groups_test=who[:9] / 1
    )


def test_a_frame_beside_its_groups_gets_roles(refused):
    frame = patients(who=ROWS // 8).sort_values("label").assign(id=ROWS)
    x, y = frame.drop(columns="label"), frame["label"]
    for inputs in (x, x.rename(columns={"who": "patient_id"})):
        assert from_arrays(inputs, y, groups=x["who"]).feature_names == tuple("abcw")
    assert from_arrays(inputs, y, groups=x["who"] // 2).feature_names == tuple("abcw")
    refused(["'who'", "groups="], from_arrays, x, y)


def test_a_subject_whose_label_changes_asks(refused):
    frame = patients(code=np.random.default_rng(1).permutation(10**4)[ROWS // 8])
    refused("--group 'code'", load, frame.assign(label=frame["label"] ^ (ROWS % 10 == 0)))


@pytest.mark.parametrize(("name", "form"), [("mouse", int), ("Tier", int), ("Spender", "D{}".format)])
def test_eight_subjects_with_one_label_each_ask(name, form, refused):
    frame = patients(**{name: [form(n) for n in ROWS // 100]})
    refused(f"--group {name!r}", load, frame.assign(label=ROWS < 400))
    assert name in load(frame).feature_names


@pytest.mark.parametrize(("name", "form"), [("sample_id", "P{:03}_V{}"), ("file", "p{}s{}.png")])
def test_a_code_that_begins_with_the_subject_asks(name, form, refused):
    frame = patients(**{name: [form.format(*divmod(n, 8)) for n in ROWS]})
    refused([f"begin alike, as with '{form[0]}0", "--group", f"--ignore {name!r}"], load, frame)
    assert_patients_stay_whole(load(frame.assign(patient=ROWS // 8)))
    by_class = frame.assign(**{name: [f"{'ab'[label]}_{n}.png" for n, label in enumerate(frame["label"])]})
    assert load(by_class).feature_names == tuple("abcw")


@pytest.mark.parametrize("name", ["patient_id", "Proband"])
def test_an_identifier_in_merged_cells_asks(name, refused):
    frame = patients(**{name: [None if n % 8 else f"P{n}" for n in ROWS]})
    refused([repr(name), "merged", "--ignore"], load, frame)


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_index_that_repeats_is_an_identifier_unless_it_numbers_joined_tables(is_saved, tmp_path, refused):
    def loaded(frame):
        frame.to_csv(tmp_path / "t.csv")
        return load(tmp_path / "t.csv" if is_saved else frame)

    for index in (ROWS // 8, [f"P{n}" for n in ROWS // 8]):
        assert_patients_stay_whole(loaded(patients().set_axis(index)))
    refused("--group 'unnamed 1'", loaded, patients().set_axis(ROWS // 8).sample(frac=1, random_state=0))
    for joined in (patients().set_axis(ROWS % 400), patients().set_axis(ROWS % 400).sort_values("label")):
        joined["label"] = np.random.default_rng(0).integers(2, size=800)
        dataset = loaded(joined)
        assert dataset.feature_names == tuple("abcw") and not dataset.group_hashes


def test_another_group_may_not_part_a_patient(refused):
    frame = patients(patient_id=ROWS // 8, week=ROWS % 8)
    refused(["--group 'patient_id'", "--ignore"], load, frame, group="week")
    assert "both sides" in load(frame, group="week", ignore=["patient_id"]).notes[0]
    assert_patients_stay_whole(load(frame.assign(site=ROWS // 80), group="site"))
    refused("--group 'who'", load, frame.rename(columns={"patient_id": "who"}), group="week")


def test_each_answer_about_crossed_identifiers_works(refused):
    names = ["PULocationID", "DOLocationID"]
    frame = patients(**dict(zip(names, np.random.default_rng(0).integers(50, size=(2, 800)), strict=True)))
    refused(["--group", "--ignore", "--features"], load, frame)
    assert load(frame, group=names[0]).feature_names == load(frame, ignore=names).feature_names
    assert load(frame, features=["a", *names]).feature_names == ("a", *names)


def test_symbols_that_are_two_classes_are_two_in_the_tests_for_leaks(refused):
    frame = pd.DataFrame({"x": np.sin(ROWS), "n": ROWS % 3, "label": np.array(["Co", "CO", "Ni"])[ROWS % 3]})
    refused("'n' is a copy", load, frame)
    refused("'label' is a copy", load, frame, label_column="n")


@pytest.mark.parametrize("write", [lambda v: str(tuple(v.tolist())), lambda v: str(list(v)), np.array2string])
def test_vectors_are_read_as_pandas_saves_them_unless_they_were_cut(write, refused):
    vectors = np.random.default_rng(0).normal(size=(30, 3))
    frame = pd.DataFrame({"v": map(write, vectors), "a": np.sin(ROWS[:30]), "label": ROWS[:30] % 2})
    np.testing.assert_allclose(load(frame).train.inputs[:, :3], vectors, atol=1e-7)
    cut = frame.assign(v=[str(np.arange(2000) / n) for n in range(1, 31)])
    refused(["column 'v'", "cut short"], load, cut)
    assert load(cut, features=["a"]).feature_names == load(cut, ignore=["v"]).feature_names


def test_without_a_header_every_row_and_column_keeps_its_place(tmp_path):
    (path := tmp_path / "t.csv").write_text(",,,u\n,,,v\n1.5,1,2,u\n2.5,,3,v\n")
    dataset = load(path, no_header=True, label_column="4")
    assert dataset.train.labels.tolist() == [0, 1, 0, 1]
    path.write_text("0.5,,3,u\n")
    assert read_inputs([path], Request(shape=(3,), schema=dataset.schema)).inputs.tolist() == [[0.5, 0, 3]]


def test_what_describes_a_row_is_a_feature_in_any_order():
    rng = np.random.default_rng(0)
    towns, dose = rng.integers(150, size=4000), rng.integers(500, size=4000)
    noisy = (dose > 250) ^ (rng.random(4000) < 0.04)
    frames = {
        "place": pd.DataFrame({"place": [f"T{n}" for n in towns], "label": (towns % 2) ^ (dose < 30)}),
        "zone": pd.DataFrame({"zone": [f"Z{n}" for n in towns], "label": towns % 2}),
        "amount": pd.DataFrame({"amount": dose, "label": noisy}),
        "earned": pd.DataFrame({"earned": 10**5 * dose + rng.integers(10**5, size=4000), "label": noisy}),
        "income": pd.DataFrame({"income": 10**5 * dose + rng.integers(10**5, size=4000), "label": dose > 99}),
    }
    for name, frame in frames.items():
        frame["other"] = rng.normal(size=4000)
        for each in (frame, frame.sort_values(name)):
            assert load(each).feature_names == (name, "other")


def test_what_only_tells_rows_apart_is_left_out():
    rng = np.random.default_rng(0)
    features = {"size": rng.normal(size=800), "hour": ROWS % 24, "pipe_id": rng.normal(size=800)}
    others = {
        "n": ROWS,
        "shuffled": rng.permutation(800),
        "Id": 7 * ROWS,
        "remark": [f"seen {n}x" for n in ROWS],
    }
    others["day"] = [f"2024-{n % 12 + 1}-{n % 5 + 1}" for n in ROWS]
    frame = pd.DataFrame(others | features | {"label": rng.integers(2, size=800)})
    assert load(frame).feature_names == tuple(features)
    assert load(frame, features=["n", "size"]).feature_names == ("n", "size")


@pytest.mark.parametrize("counter", [ROWS, ROWS[::-1], np.cumsum(1 + ROWS**2 % 9973) * 1000 + ROWS])
def test_a_counter_that_predicts_the_label_asks(counter, refused):
    frame = pd.DataFrame({"n": counter, "x": np.sin(ROWS), "label": ROWS // 400})
    for each in (frame, frame.sample(frac=1, random_state=0)):
        refused(["'n'", "--ignore", "--features"], load, each)
    assert load(frame.rename(columns={"n": "Id"})).feature_names == ("x",)


@pytest.mark.parametrize("tick", ["1", "TRUE", "2"])
def test_a_tick_box_is_a_flag_and_a_row_with_no_tick_is_a_row(tick, tmp_path):
    (tmp_path / "t.csv").write_text(f"a,b,label\n{tick},,ill\n,{tick},ill\n,,well\n,,well\n")
    np.testing.assert_array_equal(load(tmp_path / "t.csv").train.inputs > 0, [[1, 0], [0, 1], [0, 0], [0, 0]])


@pytest.mark.parametrize("form", ["frame", "parquet", "csv"])
def test_a_column_of_vectors_is_numbers_and_a_named_index_is_a_column(form, tmp_path, refused):
    vectors = np.random.default_rng(0).normal(size=(60, 5))
    frame = pd.DataFrame(
        {"v": vectors.tolist(), "label": np.arange(60) % 2}, pd.Index(np.arange(60) / 7, name="t")
    )
    source = frame
    if form != "frame":
        pytest.importorskip("pyarrow")
        getattr(frame, f"to_{form}")(source := tmp_path / f"t.{form}")
    np.testing.assert_array_equal(load(source).train.inputs, np.c_[frame.index, vectors])
    refused("row 60, column 'v'", load, frame.assign(v=[*vectors[1:], [1.0, 2.0]]))


def test_a_frame_gives_what_its_csv_gives(tmp_path):
    rng = np.random.default_rng(0)
    frame = patients(patient_id=ROWS // 8, town=rng.choice(["a b", "Cd", None], 800), on=ROWS % 3 == 0)
    frame.loc[::7, "a"] = np.nan
    frame["code"] = pd.Categorical(rng.choice(["0", "1", "3+"], 800))
    frame["count"] = pd.array([None, *ROWS[1:] % 5], "Int64")
    frame.to_csv(tmp_path / "t.csv", index=False)
    from_file, labels = load(tmp_path / "t.csv"), frame["label"]
    assert load(frame).schema == from_file.schema == Schema.from_json(from_file.schema.to_json())
    for dataset in (load(frame), from_arrays(frame.drop(columns="label"), labels)):
        assert split(dataset).fingerprint() == split(from_file).fingerprint()


def test_only_clear_slips_are_one_spelling():
    cells = ["Co"] * 9 + ["CO"] * 9 + ["Ni"] * 9 + ["ni"] + ["Iron", "iron "] * 5 + ["No", "no"] * 5
    dataset = load(pd.DataFrame({"metal": cells[::-1], "x": np.sin(range(48)), "label": cells}))
    assert dataset.class_names == ("CO", "Co", "Iron", "Ni", "No")
    assert dataset.categories == {"metal": ["CO", "Co", "iron", "ni", "no"]}


@pytest.mark.parametrize("last", ["Total,9,9", "3,Grand total,9\nMean,2,2"])
def test_a_closing_row_of_totals_is_left_out(last, tmp_path):
    (tmp_path / "t.csv").write_text(f"label,a,b\n0,1,2\n1,3,4\n0,5,3\n{last}\n")
    dataset = load(tmp_path / "t.csv")
    assert dataset.class_names == ("0", "1") and "totals" in dataset.notes[-1]


def test_the_labels_column_is_named():
    frame = pd.DataFrame({"survived": [0, 1, 1], "class": ["First", "Third", "First"], "fare": [1.5, 2, 3]})
    assert load(frame).notes[0].startswith("the labels are 'class'")


@pytest.mark.parametrize(
    "text",
    [
        "39, State-gov, 77516, Masters, <=50K\n50, Private, 83311, 9th, >50K\n38, Private, 2, 11th, <=50K\n",
        "6,148,72,0,1\n1,85,66,0,0\n8,183,64,2,1\n",
        "5.1,3.5,1.4,0.2,setosa\n4.9,3.0,1.4,0.2,virginica\n4.7,3.2,1.3,0.2,setosa\n",
    ],
    ids=["adult", "pima", "iris"],
)
def test_a_table_with_no_header_is_told_the_flag(text, tmp_path, refused):
    (path := tmp_path / "t.data").write_text(text)
    for options in ({}, {"label_column": "5"}, {"label_column": "1"}):
        refused("--no-header", load, path, **options)
    refused("--label-column", load, path, no_header=True)
    dataset = load(path, no_header=True, label_column="5")
    assert dataset.feature_names == ("1", "2", "3", "4") and len(dataset.train.labels) == 3


def test_a_workbook_may_state_a_wrong_size(tmp_path):
    pytest.importorskip("openpyxl")
    pd.DataFrame({"a": [1.5, 2], "label": ["u", "v"]}).to_excel(saved := io.BytesIO(), index=False)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        assert b'ref="A1:B3"' in old.read("xl/worksheets/sheet1.xml")
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'ref="A1:B3"', b'ref="A1:XFD1048576"'))
    assert load(tmp_path / "t.xlsx").train.inputs.tolist() == [[1.5], [2]]


def test_a_stray_quote_is_named_and_a_cell_of_two_lines_is_one_cell(tmp_path, refused):
    (path := tmp_path / "t.csv").write_text('a,b,label\n1,x,u\n2,"5 inch,v\n3,y,u\n4,7 inch",v\n5,x,v\n')
    refused("row 3, column 2 opens a quote", load, path)
    for text in ("two\nlines", "Hello, you\nBye, now", "a,b,c\nd,e,f"):
        path.write_text(f'a,b,label\n1,x,u\n2,"{text}",v\n')
        assert len(load(path).train.labels) == 2


@pytest.mark.parametrize("name", ["test.csv.gz", "test_external.csv", "Test.parquet"])
def test_the_only_test_table_is_the_test_split_and_a_further_table_is_named(name, tmp_path):
    frame = pd.DataFrame({"a": np.sin(ROWS), "label": ROWS % 2})
    frame[:100].to_csv(tmp_path / "train.csv", index=False)
    frame[100:700].to_csv(tmp_path / "train2.csv", index=False)
    if "parquet" in name:
        pytest.importorskip("pyarrow")
    getattr(frame[700:750], "to_parquet" if "parquet" in name else "to_csv")(tmp_path / name, index=False)
    dataset = load(tmp_path)
    assert len(dataset.test.labels) == 50 and "did not read 'train2.csv'" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"group": "nobody"}, "lacks the 'nobody' of --group"),
        ({"ignore": ["a", "z"]}, "lacks the 'z' of --ignore"),
        ({"group": "a", "features": ["a", "b"]}, "'a' has two roles"),
        ({"ignore": list("abcw")}, "no features"),
    ],
)
def test_flags_that_cannot_hold_are_refused(options, cause, refused):
    refused(cause, load, patients(), **options)
    refused("is not a table", load, "digits", **options)

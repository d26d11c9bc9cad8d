import shutil

import numpy as np
import pytest
from PIL import Image

from mpjax.data import limits, load, read_images
from mpjax.data.dataset import Request
from mpjax.data.sources import read_inputs, read_sample, read_split
from mpjax.data.tables.matching import read_features
from mpjax.data.tables.schema import Column, Schema
from mpjax.errors import InputError

CLASSES = ("dog", "cat", "ant")
SCHEMA = Schema((Column("a", "number"), Column("y", "number")))
FEATURES = {"shape": (2,), "schema": SCHEMA}


@pytest.fixture
def root(tmp_path, pixels):
    for index, folder in enumerate(("test/cat", "test/cat/more", "train/cat", "train/fox")):
        (tmp_path / "set" / folder).mkdir(parents=True)
        Image.fromarray(pixels[index, index:]).save(tmp_path / "set" / folder / f"{index}.png")
    (tmp_path / "set/test/cat/._0.png").write_text("litter")
    return tmp_path / "set"


@pytest.mark.parametrize("source", ["a.npz", "tables", "images", "images.zip", "idx"])
def test_a_test_split_is_the_same_for_training_scoring_and_bounds(
    source, tmp_path, pixels, labels, write_idx
):
    write_idx(tmp_path / "idx")
    np.savez(tmp_path / "a.npz", x_train=pixels, y_train=labels, x_test=pixels[4:], y_test=labels[4:])
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/train.csv").write_text("a,b,label\n1.5,u,cat\n2,v,dog\n")
    (tmp_path / "tables/test.csv").write_text("a,b,label\n3,v,dog\n,u,cat\n")
    for index, folder in enumerate(("train/cat", "train/dog", "test/cat", "test/dog")):
        (tmp_path / "images" / folder).mkdir(parents=True)
        Image.fromarray(pixels[index]).save(tmp_path / "images" / folder / "a.png")
    shutil.make_archive(tmp_path / "images", "zip", tmp_path / "images")

    dataset = load(tmp_path / source)
    model = Request(
        shape=dataset.train.inputs.shape[1:],
        schema=dataset.schema,
        class_names=dataset.class_names,
        test_only=True,
    )
    scored, _ = read_split(tmp_path / source, model)
    predicted = read_inputs([tmp_path / source], model).inputs
    sample = read_sample(tmp_path / source, Request(labelled=False, test_only=True))
    unlabelled = read_features(sample.table, dataset.schema)[0] if sample.table else sample.inputs
    np.testing.assert_array_equal(scored.labels, dataset.test.labels, strict=True)
    for inputs in (scored.inputs, predicted, unlabelled):
        np.testing.assert_array_equal(inputs, dataset.test.inputs, strict=True)


def test_a_folder(root, refused):
    shape, files = (4, 7, 1), [str(root / "test/cat/0.png"), str(root / "test/cat/more/1.png")]
    part, _ = read_split(root, Request(shape=shape, class_names=CLASSES))
    np.testing.assert_array_equal(part.inputs, read_images(files, shape=shape), strict=True)
    assert part.labels.tolist() == [1, 1]
    refused("'fox'", read_split, root / "train", Request(shape=shape, class_names=CLASSES))
    assert read_inputs([root], Request(shape=shape, test_only=True))[0] == files
    assert read_inputs([root / "test/cat/more"], Request(shape=shape, test_only=True))[0] == files[1:]
    sample = read_inputs([files[1], root], Request(shape=shape))
    assert sample.names[:3] == [files[1], *files] and len(sample.names) == 5
    np.testing.assert_array_equal(sample.inputs[1:3], part.inputs)


@pytest.mark.parametrize("shape", [(6, 5, 3), (4, 7, 3), (4, 7, 1), (3, 3, 4)])
def test_arrays_are_converted_as_files_are(shape, root, pixels):
    np.save(root / "a.npy", pixels[:1].transpose(0, 3, 1, 2) / 255)
    sample = read_inputs([root / "a.npy", root / "test/cat/0.png"], Request(shape=shape))
    array, file = sample.inputs
    np.testing.assert_array_equal(array, file, strict=True)
    assert sample.names[0] == f"{root / 'a.npy'}:0"


def test_an_image_needs_no_suffix(root, pixels):
    path = (root / "test/cat/0.png").rename(root / "upload")
    np.testing.assert_array_equal(read_inputs([path], Request(shape=(6, 5, 3)))[1], pixels[:1])


def test_one_example_in_an_array_file(tmp_path, pixels, refused):
    np.save(tmp_path / "a.npy", pixels[0])
    np.testing.assert_array_equal(read_inputs([tmp_path / "a.npy"], Request(shape=(6, 5, 3)))[1], pixels[:1])
    refused("one image or several", read_inputs, [tmp_path / "a.npy"], Request(shape=(8, 8, 3)))


def test_npz_files(tmp_path, pixels, labels, refused):
    path, like = tmp_path / "a.npz", {"shape": (6, 5, 3), "class_names": CLASSES}
    np.savez(path, x_test=pixels[:1], y_test=[0], class_names=["ant", "bee"])
    assert read_split(path, Request(**like))[0].labels.tolist() == [2]
    np.savez(path, x_train=pixels, y_train=labels + 1, x_val=pixels[:1], y_val=[2], class_names=CLASSES)
    assert read_split(path, Request(**like))[0].labels.tolist() == load(path).test.labels.tolist() == [1]
    np.savez(path, train_images=pixels, train_labels=labels, test_images=pixels[3:5])
    np.testing.assert_array_equal(read_inputs([path], Request(shape=(6, 5, 3)))[1], pixels[3:5])
    refused("no labels for test_images", read_split, path, Request(**like))
    np.savez(path, pixels)
    np.testing.assert_array_equal(read_inputs([path], Request(shape=(6, 5, 3)))[1], pixels)


def test_grey_images_are_coloured_and_classes_matched_by_name(tmp_path, write_idx, pixels):
    part, _ = read_split(write_idx(tmp_path), Request(shape=(6, 5, 3), class_names=("2", "1", "0")))
    np.testing.assert_array_equal(part.inputs, pixels[:4, :, :, :1].repeat(3, axis=-1))
    assert part.labels.tolist() == [2, 1, 0, 2]


@pytest.mark.parametrize("source", ["tables/train.csv", "tables", "tables.zip", "a.npz", "set", "set/train"])
def test_no_note_begins_with_the_source(source, root, tmp_path, pixels, labels):
    (tmp_path / "tables").mkdir()
    for split in ("train", "test"):
        (tmp_path / f"tables/{split}.csv").write_text(",a,label\n0,1.5,cat\n1,2,dog\n2,0.5,dog\n")
    shutil.make_archive(tmp_path / "tables", "zip", tmp_path / "tables")
    np.savez(tmp_path / "a.npz", x_train=pixels, y_train=labels, y_test=labels)
    (root / "train/fox").rename(root / "train/images")
    (root / "val").mkdir()
    shutil.copy(root / "test/cat/0.png", root / "val")

    notes = load(tmp_path / source, image_size=4 if "set" in source else None).notes
    assert notes
    notes += read_sample(tmp_path / source, Request(image_size=4 if "set" in source else None)).notes
    assert not any(note.startswith(str(tmp_path)) for note in notes)
    if source in ("tables", "tables.zip"):
        assert notes[0].startswith("the labels are 'label'")
        assert {note.partition(":")[0] for note in notes[1:]} == {"train.csv", "test.csv"}


@pytest.mark.parametrize(
    ("source", "shape", "advice"),
    [
        ("unnamed.csv", (2,), "Rename it 'label'"),
        ("several.csv", (2,), "keep only one"),
        ("set", (64, 64, 3), "use fewer images"),
        ("a.npz", (64, 64, 3), "use fewer images"),
    ],
)
def test_a_trained_model_is_advised_no_flag(
    source, shape, advice, root, tmp_path, pixels, labels, monkeypatch
):
    (tmp_path / "unnamed.csv").write_text("a,y,kind\n1,2,cat\n")
    (tmp_path / "several.csv").write_text("a,y,class,label\n1,2,cat,cat\n")
    np.savez(tmp_path / "a.npz", x_train=pixels, y_train=labels)
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match=f"{advice}$"):
        read_split(tmp_path / source, Request(shape=shape, schema=SCHEMA, class_names=CLASSES))


def test_tables(tmp_path, refused):
    path = tmp_path / "t.csv"
    path.write_text("Title\nwho;y;class;A\nAnn;1,5;cat;2\n\nBo;3;cat;4\n")
    request = Request(class_names=CLASSES, label_column="kind", **FEATURES)
    refused("Rename it 'kind'", read_split, path, request)
    part, sample = read_split(path, request._replace(reads_widely=False))
    assert (part.inputs.tolist(), part.labels.tolist()) == ([[2, 1.5], [4, 3]], [1, 1])
    assert "as the header" in sample.notes[0] and "from 'class'" in sample.notes[1]
    assert read_inputs([path], Request(**FEATURES))[0] == [f"{path}:3", f"{path}:5"]
    path.write_text("a,b,label\n1,2,\n")
    assert read_inputs([path], Request(shape=(2,)))[1].tolist() == [[1, 2]]
    refused("lacks the features 'y'", read_inputs, [path], Request(**FEATURES))
    refused("2 features a row, but the model takes 3", read_inputs, [path], Request(shape=(3,)))
    refused("is a table", read_inputs, [path], Request(shape=(8, 8, 1)))


def test_sources_of_the_wrong_kind(root, refused):
    refused("holds images, but the model takes 2 features", read_inputs, [root], Request(**FEATURES))
    refused("takes 2 features", read_inputs, ["digits"], Request(**FEATURES))
    np.save(root / "a.npy", np.ones((3, 64)))
    refused("takes images", read_inputs, [root / "a.npy"], Request(shape=(8, 8, 1)))
    refused("no labels", read_split, root / "a.npy", Request(shape=(64,), class_names=CLASSES))
    (root / "empty").mkdir()
    refused("found no images", read_inputs, [root / "empty"], Request(shape=(8, 8, 1)))

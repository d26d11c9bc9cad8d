import pytest
from PIL import Image

from mpjax.data import load
from mpjax.data.dataset import Request
from mpjax.data.sources import read_inputs, read_split


@pytest.fixture
def lay_out(tmp_path, pixels):
    """The nth folder gets n images. `*` stands for the classes, and a final `/` for no images."""

    def write(folders):
        for count, folder in enumerate(folders.split(), 1):
            for path in {tmp_path / folder.replace("*", name) for name in ("cat", "dog")}:
                path.mkdir(parents=True, exist_ok=True)
                for index in range(0 if folder.endswith("/") else count):
                    Image.fromarray(pixels[index + ("dog" in path.parts)]).save(path / f"{index}.png")
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("folders", "sizes", "note"),
    [
        ("train/* eval/*", (1, 0, 2), None),
        ("train/* dev/* test/*", (1, 2, 3), None),
        ("train/* eval/* test/*", (1, 2, 3), None),
        ("train/* val/* evaluation/*", (1, 2, 3), None),
        ("train/* val/* test/* eval/* dev/* holdout/*", (1, 2, 3), "dev and 2 more"),
        ("train/* val/* dev/*", (1, 0, 2), "dev"),
        ("train/* eval/* holdout/*", (1, 2, 3), None),
        ("train/* holdout_test/*", (1, 0, 2), None),
        ("TrainingSet/* test1/*", (1, 0, 2), None),
        ("fruit_train/* other_test/* papers", (1, 0, 2), "papers"),
        ("train/* test/* test2/* train_old/*", (1, 0, 2), "test2 and 1 more"),
        ("seg_train/seg_train/* seg_test/seg_test/* seg_pred/seg_pred", (1, 0, 2), "seg_pred"),
        ("xray/train/* xray/val/* xray/test/* xray/xray/train/*", (1, 2, 3), "xray/xray"),
        ("train/* test", (1, 0, 0), "test: holds no labels"),
        ("train/* test1/test1", (1, 0, 0), "test1: holds no labels"),
        ("train/* val/* test", (1, 0, 2), "test: holds no labels"),
        ("train/* val/ test/*", (1, 0, 3), "val: holds no labels"),
        ("train/* val/*/ test/*", (1, 0, 3), "val: holds no labels"),
        ("train/* unlabelled", (1, 0, 0), "unlabelled"),
        ("train/*/images val/images test/images", (1, 0, 0), "val/images: holds no labels"),
        ("train/images/* test/images/* train/labels/", (1, 0, 2), "train/images as the classes"),
        ("train/images/*", (1, 0, 0), "train/images as the classes"),
        ("Images/* Annotation/*/", (1, 0, 0), None),
        ("eurosat/2750/*", (1, 0, 0), "2750 as the classes"),
    ],
)
def test_splits(folders, sizes, note, lay_out):
    dataset = load(lay_out(folders))
    parts = dataset.train, dataset.validation, dataset.test
    assert tuple(len(part.labels) // 2 if part else 0 for part in parts) == sizes
    assert dataset.class_names == ("cat", "dog")
    if note is None:
        assert not dataset.notes
    else:
        assert note in " ".join(dataset.notes)


@pytest.mark.parametrize(
    "folders",
    [
        "bullet_train test_tube",
        "ant/images bullet_train/images test_tube/images",
        "car test_tube train",
        "freight_train passenger_train",
        "images/old texts",
        "dev ops",
        "dev/old ops/new",
        "dev/old ops/new sales/old",
        "car ship test train",
    ],
)
def test_classes_that_sound_like_splits(folders, lay_out):
    assert load(lay_out(folders)).class_names == tuple(each.split("/")[0] for each in folders.split())


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("train test1", "train: holds no labels"),
        ("train/train test1/test1", "holds no labels"),
        ("train test_stg1", "holds no labels"),
        ("train test sample", "holds no labels"),
        ("cars_train cars_test devkit/", "holds no labels"),
        ("train_images test_images", "holds no labels"),
        ("train/images test/images", "holds no labels"),
        ("car/red ship/old train/steam train/diesel", "or a class like car and 1 more"),
        ("car ship train train/steam", "or a class like car"),
        ("train/* val/* valid/*", "validation split twice"),
        ("* flowers/*", "flowers: holds the classes cat and 1 more again"),
        ("* test/*", "test: holds the classes cat and 1 more again"),
        ("images_background/* images_evaluation/*", "images_evaluation: is a test folder"),
    ],
)
def test_refusals(folders, cause, lay_out, refused):
    refused(cause, load, lay_out(folders))


@pytest.mark.parametrize(
    ("folders", "note"),
    [
        ("* test", "test counts as a class"),
        ("images annotations/trimaps", "images counts as a class"),
        ("amazon/images/* webcam/images/*", "each holds the folders cat"),
        ("0/0 0/1 1/0 1/1", "each holds the folders 0"),
    ],
)
def test_doubtful_classes_get_a_note(folders, note, lay_out):
    assert note in " ".join(load(lay_out(folders)).notes)


def test_a_model_is_scored_on_labels_but_outliers_need_none(lay_out):
    root = lay_out("train/* val/* test")
    assert len(read_split(root, Request(shape=(6, 5, 3), class_names=("cat", "dog")))[0].labels) == 4
    assert len(read_inputs([root], Request(shape=(6, 5, 3), test_only=True))[0]) == 3

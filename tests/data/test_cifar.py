import hashlib
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest

from mpjax.data import load
from mpjax.data.formats import named

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
ROWS = IMAGES.transpose(0, 3, 1, 2).reshape(12, 3072)
LABELS = np.arange(12) % 3
NAMES = ("ship", "cat", "frog", "unused")


def python2_batch(key, rows, labels):
    """A batch as Python 2 and the NumPy of 2009 pickled it."""

    def string(value):
        return b"T" + struct.pack("<I", len(value)) + value

    return (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K%cM\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89%stb%s](%seu."
    ) % (len(rows), string(rows.tobytes()), string(key), b"".join(b"K%c" % label for label in labels))


def write(folder, version=10, form="bin"):
    folder.mkdir(parents=True)
    if version == 10:
        parts = {f"data_batch_{n + 1}": slice(2 * n, 2 * n + 2) for n in range(5)} | {
            "test_batch": slice(10, 12)
        }
    else:
        parts = {"train": slice(10), "test": slice(10, 12)}
    fine = b"" if version == 10 else b"fine_"
    for name, part in parts.items():
        if form == "bin":
            columns = [LABELS[part] * 0] * (version == 100) + [LABELS[part], ROWS[part]]
            np.column_stack(columns).astype(np.uint8).tofile(folder / f"{name}.bin")
        else:
            (folder / name).write_bytes(python2_batch(fine + b"labels", ROWS[part], LABELS[part].tolist()))
    if form == "bin":
        (folder / ("fine_label_names.txt" if fine else "batches.meta.txt")).write_text(
            "\n".join(NAMES) + "\n\n"
        )
    else:
        meta = {fine + b"label_names": [name.encode() for name in NAMES]}
        (folder / ("meta" if fine else "batches.meta")).write_bytes(pickle.dumps(meta, 2))
    return folder


def pack(folder, path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name)
    return path


def check(dataset):
    np.testing.assert_array_equal(dataset.train.images, IMAGES[:10], strict=True)
    np.testing.assert_array_equal(dataset.test.images, IMAGES[10:], strict=True)
    assert [*dataset.train.labels, *dataset.test.labels] == LABELS.tolist()
    assert dataset.class_names == NAMES


@pytest.mark.parametrize("version", [10, 100])
@pytest.mark.parametrize("form", ["bin", "py"])
def test_packed_unpacked_and_from_the_folder_above(version, form, tmp_path):
    folder = write(tmp_path / "root/target/batches", version, form)
    archive = pack(folder, tmp_path / "root/cifar.tar.gz")
    (tmp_path / "downloads").mkdir()
    pack(folder, tmp_path / "downloads/cifar.tgz")
    for source in (folder, archive, folder.parent, tmp_path / "root", tmp_path / "downloads"):
        check(load(source))
    check(load(next(folder.glob("test*"))))
    assert load(archive, image_size=8).test.images.shape == (2, 8, 8, 3)


def test_by_name_from_the_cache(tmp_path, monkeypatch):
    (tmp_path / "cifar10").mkdir()
    archive = pack(write(tmp_path / "batches", form="py"), tmp_path / "cifar10/cifar-10-python.tar.gz")
    checksums = {archive.name: hashlib.sha256(archive.read_bytes()).hexdigest()}
    monkeypatch.setitem(named.REMOTES, "cifar10", named.Remote(("unused://",), checksums))
    monkeypatch.setenv("MPJAX_DATA_DIR", str(tmp_path))
    check(load("cifar10"))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("labels", [LABELS[:2], list(LABELS[:2])])
def test_pickles_written_today(protocol, labels, tmp_path):
    folder = write(tmp_path / "batches", form="py")
    (folder / "data_batch_1").write_bytes(pickle.dumps({"data": ROWS[:2], "labels": labels}, protocol))
    check(load(folder))


def test_a_pickle_that_names_a_function_is_refused_not_run(tmp_path, refused):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = write(tmp_path / "batches", form="py")
    (folder / "data_batch_2").write_bytes(pickle.dumps({"data": MakesFolder()}))
    for source in (folder, pack(folder, tmp_path / "cifar.tar.gz")):
        refused(["data_batch_2", "refused", "mkdir"], load, source)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        [1],
        {"labels": [0]},
        {"data": ROWS[:2], "labels": [0]},
        {"data": ROWS[:1].astype(object), "labels": [0]},
    ],
)
def test_a_pickle_that_is_not_a_batch(content, tmp_path, refused):
    folder = write(tmp_path / "batches", form="py")
    (folder / "test_batch").write_bytes(pickle.dumps(content))
    refused("test_batch", load, folder)


@pytest.mark.parametrize("form", ["bin", "py"])
def test_truncated_files(form, tmp_path, refused):
    folder = write(tmp_path / "batches", form=form)
    archive = pack(folder, tmp_path / "cifar.tar.gz")
    content = archive.read_bytes()
    for damaged in (b"", content[:9000], content[:-4], content[:9000] + b"oops" + content[9004:]):
        archive.write_bytes(damaged)
        refused("cifar.tar.gz", load, archive)
    batch = next(folder.glob("data_batch_3*"))
    batch.write_bytes(batch.read_bytes()[:-9])
    refused(batch.name, load, folder)


def test_missing_batches(tmp_path):
    folder = write(tmp_path / "batches")
    for name in ("data_batch_2.bin", "test_batch.bin", "batches.meta.txt"):
        (folder / name).unlink()
    dataset = load(folder)
    assert dataset.test is None and dataset.class_names == ("0", "1", "2") and "only 4" in dataset.notes[0]


def test_a_label_without_a_name(tmp_path, refused):
    folder = write(tmp_path / "batches")
    (folder / "data_batch_1.bin").write_bytes(b"\xff" * 3073)
    refused("255", load, folder)


def test_several_data_sets(tmp_path, refused):
    write(tmp_path / "root/ten")
    write(tmp_path / "root/hundred", 100)
    refused(["several", "ten", "hundred"], load, tmp_path / "root")
    refused("several CIFAR versions", load, pack(tmp_path / "root", tmp_path / "both.tar.gz"))


def test_archives_are_refused_from_their_headers(tmp_path, refused):
    member = tarfile.TarInfo("train.bin")
    member.size = 2**40
    (tmp_path / "a.tar").write_bytes(member.tobuf())
    refused("GiB", load, tmp_path / "a.tar")

"""Time and peak memory of loading an image folder, beside a plain Pillow loop.

    python benchmarks/loading.py PATH

PATH holds images of one size. Each loader runs in a fresh process, after the files have been read once so
that both find them in the page cache. Memory is the peak resident size above that of the idle process.
"""

import argparse
import multiprocessing
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import PIL
from PIL import Image

from mpjax import data


def image_files(root: Path) -> list[Path]:
    return sorted(path for path in root.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))


def with_mpjax(root: Path) -> list[np.ndarray]:
    dataset = data.load(root)
    return [part.images for part in (dataset.train, dataset.validation, dataset.test) if part is not None]


def with_pillow(root: Path) -> list[np.ndarray]:
    images = []
    for path in image_files(root):
        with Image.open(path) as image:
            images.append(np.asarray(image.convert("RGB")))
    return [np.stack(images)]


def peak_bytes() -> int:
    # On Linux, getrusage's peak is inherited from the parent process, and VmHWM is not.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(loader: Callable[[Path], list[np.ndarray]], root: Path) -> str:
    idle, start = peak_bytes(), time.perf_counter()
    arrays = loader(root)
    seconds, peak = time.perf_counter() - start, peak_bytes() - idle
    count, size = sum(map(len, arrays)), sum(array.nbytes for array in arrays)
    return f"{count:,} | {seconds:.1f} | {size / 1e6:.0f} | {peak / 1e6:.0f} | {peak / size:.2f}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, metavar="PATH")
    root = parser.parse_args(argv).root
    files = image_files(root)
    if not files:
        sys.exit(f"There are no JPEG or PNG files under {root}.")
    for path in files:
        path.read_bytes()

    print(f"Python {platform.python_version()}, Pillow {PIL.__version__}, {platform.machine()}\n")
    print("| Loader | Images | Seconds | Array, MB | Peak above idle, MB | Peak / array |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, loader in (("mpjax.data.load", with_mpjax), ("Pillow loop + np.stack", with_pillow)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"| {name} | {process.submit(measure, loader, root).result()} |", flush=True)


if __name__ == "__main__":
    main()

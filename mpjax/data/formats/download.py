"""Downloads a file from the first mirror that serves it intact. Only this module needs the network."""

import functools
import itertools
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import pooch
import requests
import urllib3

from mpjax.data.progress import bar
from mpjax.errors import InputError

TIMEOUT_SECONDS = 30.0
"""How long a host may stay silent, or slow, before the next one is tried."""

LEAST_RATES = (200_000, 5_000)
"""Bytes a second. Slow hosts get a second turn at the lower rate, as the user's own line may be the cause."""

_CHUNK = 2**16
_SLOW = "too slow"


def fetch(path: Path, sha256: str, mirrors: Sequence[str]) -> None:
    """Download the file with the name of `path` to there."""
    failures: dict[str, str] = {}
    for rate, mirror in itertools.product(LEAST_RATES, mirrors):
        if mirror in failures and failures[mirror] != _SLOW:
            continue
        download = functools.partial(_download, rate)
        try:
            # pooch moves the file into place only once its checksum is right.
            pooch.retrieve(
                mirror + path.name, f"sha256:{sha256}", path.name, path.parent, downloader=download
            )
            return
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            failures[mirror] = _describe(error)
        except OSError as error:
            raise InputError(
                f"cannot keep {path} ({error.strerror or 'no permission'}); "
                "set MPJAX_DATA_DIR to a folder that you can write to"
            ) from error
    causes = "; ".join(f"{urlsplit(mirror).netloc}: {cause}" for mirror, cause in failures.items())
    stale = ", in place of the file there, which fails its checksum" if path.exists() else ""
    raise InputError(
        f"could not download {path.name} ({causes}); "
        f"fetch {mirrors[0]}{path.name} by hand and save it as {path}{stale}"
    )


def _download(least_rate: float, url: str, target: str, _: object) -> None:
    """Download to `target`. pooch's own downloader has no least rate and shows progress only through tqdm."""
    Path(target).unlink()  # pooch made it private. A new file follows the umask, so a group can share it.
    with (
        requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response,
        Path(target).open("xb") as file,
        bar(shown=True) as update,
    ):
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0))
        update(description=f"Downloading {Path(url).name}", total=size or None)
        received, since = 0, time.monotonic()
        # `iter_content` would wait for each chunk to fill, however slow the host.
        while chunk := response.raw.read1(_CHUNK, decode_content=True):
            received += file.write(chunk)
            update(advance=len(chunk))
            seconds = time.monotonic() - since
            if seconds > TIMEOUT_SECONDS:
                if received < least_rate * seconds:
                    raise requests.Timeout(_SLOW)
                received, since = 0, time.monotonic()


def _describe(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError):
        return _SLOW if str(error) == _SLOW else "timed out"
    if isinstance(error, urllib3.exceptions.HTTPError):
        return "cut short"
    if isinstance(error, requests.RequestException):
        return "no connection"
    return "wrong checksum"

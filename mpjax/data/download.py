"""Checked downloads into a cache."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import pooch
import requests

from mpjax.data.progress import tracked
from mpjax.errors import InputError

TIMEOUT_SECONDS = 30.0
"""How long a host may stay silent before the next one is tried."""

_CHUNK = 2**16


def cache_folder() -> Path:
    return Path(os.environ.get("MPJAX_DATA_DIR") or pooch.os_cache("mpjax")).expanduser().absolute()


def fetch(path: Path, sha256: str, mirrors: Sequence[str]) -> None:
    """Makes `path` hold the file of its name from the first mirror that serves it intact."""
    failures = []
    for mirror in mirrors:
        try:
            # pooch moves the file into place only once its checksum is right.
            pooch.retrieve(mirror + path.name, f"sha256:{sha256}", path.name, path.parent, None, _download)
            return
        except (requests.RequestException, ValueError) as error:
            failures.append(f"{urlsplit(mirror).netloc}: {_cause(error)}")
        except OSError as error:
            raise InputError(
                f"cannot keep {path} ({error.strerror or 'no permission'}); "
                "set MPJAX_DATA_DIR to a folder that you can write to"
            ) from error
    stale = ", in place of the file there, which fails its checksum" if path.exists() else ""
    raise InputError(
        f"could not download {path.name} ({'; '.join(failures)}); "
        f"fetch {mirrors[0]}{path.name} by hand and save it as {path}{stale}"
    )


def _download(url: str, target: str, _: object) -> None:
    """In place of pooch's own, which shows progress only through tqdm."""
    with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response, Path(target).open("wb") as file:
        response.raise_for_status()
        total = int(response.headers.get("Content-Length", 0)) / _CHUNK
        file.writelines(
            tracked(response.iter_content(_CHUNK), f"Downloading {Path(url).name}", total or None)
        )


def _cause(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    # requests reports a stall in mid-transfer as a ConnectionError.
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return "timed out"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "cut short"
    return "no connection" if isinstance(error, requests.RequestException) else "wrong checksum"

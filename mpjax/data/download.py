"""Checked downloads into a cache."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import pooch
import requests

from mpjax.data.progress import Bar
from mpjax.errors import InputError

TIMEOUT_SECONDS = 30.0
"""How long a host may stay silent before the next one is tried."""


def cache_folder() -> Path:
    return Path(os.environ.get("MPJAX_DATA_DIR") or pooch.os_cache("mpjax")).expanduser().absolute()


def fetch(path: Path, sha256: str, mirrors: Sequence[str]) -> None:
    """Makes `path` hold the file of its name from the first mirror that serves it intact."""
    failures = []
    for mirror in mirrors:
        try:
            with Bar(f"Downloading {path.name}") as bar:
                downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**16, timeout=TIMEOUT_SECONDS)
                # pooch moves the file into place only once its checksum is right.
                pooch.retrieve(
                    mirror + path.name, f"sha256:{sha256}", path.name, path.parent, None, downloader
                )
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


def _cause(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    # requests reports a stall in mid-transfer as a ConnectionError.
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return "timed out"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "cut short"
    return "no connection" if isinstance(error, requests.RequestException) else "wrong checksum"

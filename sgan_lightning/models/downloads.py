"""The one downloader, for models and pretrained weights. It caches a file only once that has opened."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from ssl import SSLEOFError
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from sgan_lightning.config.paths import public_name
from sgan_lightning.console import progress, say
from sgan_lightning.errors import UserError
from sgan_lightning.files import locked, move_hub_cache
from sgan_lightning.models import limits

T = TypeVar("T")
TIMEOUT_S = 60
WAITS_S = (1, 2, 4)  # before each further try
MEGABYTE = 10**6


def is_address(name: str | Path) -> bool:
    return str(name).lower().startswith(("hf://", "https://", "http://"))


def from_hub(address: str, default_file: str = "") -> Path:
    """Return the local copy of hf://[datasets/]OWNER/REPO[@REVISION]/FILE.

    The Hub's client retries, checks the file's size and keeps a cache of its own.
    """
    from huggingface_hub import hf_hub_download

    move_hub_cache()
    owner, _, rest = address.removeprefix("hf://").removeprefix("datasets/").partition("/")
    versioned, _, file = rest.partition("/")
    repo, _, revision = versioned.partition("@")
    if not (owner and repo and (file := file or default_file)):
        raise UserError(f"'{address}' should read hf://OWNER/REPO/FILE.")
    kind = "dataset" if address.startswith("hf://datasets/") else None
    try:
        return Path(hf_hub_download(f"{owner}/{repo}", file, repo_type=kind, revision=revision or None))
    except Exception as error:  # the client's errors differ by transport and version
        cause = str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__
        raise UserError(f"{address} could not be downloaded: {cause}.") from error


def from_web(address: str, path: Path, read: Callable[[Path], T]) -> T:
    """Return `read(path)`, after downloading the address to `path` if that is missing or does not open.

    `read` raises `UserError` for a file that it cannot use, and such a download is not kept.
    """
    if was_there := path.is_file():
        with suppress(UserError):
            return read(path)
    shown = public_name(address)
    with locked(Path(f"{path}.lock"), f"Another process is downloading {shown}.", wait=True):
        if was_there or not path.is_file():
            with TemporaryDirectory(dir=path.parent) as folder:
                _download_until_it_opens(address, scratch := Path(folder, path.name), read)
                scratch.replace(path)
            say(f"Downloaded {shown} to {path.parent}.")
    return read(path)


def _download_until_it_opens(address: str, path: Path, read: Callable[[Path], object]) -> None:
    shown = public_name(address)
    for wait in (*WAITS_S, None):
        try:
            _download(address, path)
            read(path)
            return
        except (OSError, HTTPException, ValueError) as error:
            cause = str(getattr(error, "reason", error)).replace(str(path), "the file").rstrip(".")
            if wait is None or not _may_pass(error):
                raise UserError(f"{shown} could not be downloaded: {cause}.") from None
            say(f"The download of {shown} failed ({cause}). Trying again in {wait} s.")
            time.sleep(wait)


def _may_pass(error: Exception) -> bool:
    """Tell whether another try could succeed. A cut body of unknown length shows only as damage."""
    if isinstance(error, HTTPError):
        return error.code in (408, 429) or error.code >= 500
    passing = ConnectionError, TimeoutError, SSLEOFError, HTTPException, limits.DamagedFileError
    return isinstance(getattr(error, "reason", None), passing) or isinstance(error, passing)


def _download(address: str, path: Path) -> None:
    if urlsplit(address).username:
        raise UserError("an address with a login is not supported, so download the file yourself")
    request = Request(quote(address, safe="%/:?#[]@!$&'()*+,;="), headers={"User-Agent": "sgan-lightning"})
    with build_opener(_StayOnHttps).open(request, timeout=TIMEOUT_S) as response, path.open("wb") as file:
        size = response.length or 0  # the server need not say
        limits.check_size(size, "the file")
        with progress(f"Downloading {public_name(address)}", math.ceil(size / MEGABYTE), "MB") as advance:
            while chunk := response.read(MEGABYTE):
                file.write(chunk)
                limits.check_size(file.tell(), "the file")
                advance(1)
        if file.tell() < size:
            raise ConnectionError(f"it ended after {file.tell():,} of {size:,} bytes")


class _StayOnHttps(HTTPRedirectHandler):
    def redirect_request(self, request: Request, *details: Any) -> Request | None:
        if request.type == "https" and urlsplit(details[-1]).scheme != "https":
            raise UserError("it redirects to an address without https, where anyone could change the file")
        return super().redirect_request(request, *details)

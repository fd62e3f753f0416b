"""Models that are given by an address, each downloaded once."""

import hashlib
import math
import re
import urllib.request
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote, urlsplit

from sgan_lightning.config.paths import public_name
from sgan_lightning.console import progress, say
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, locked, move_hub_cache, replacing
from sgan_lightning.models import limits

TIMEOUT_S = 60
MEGABYTE = 10**6


def is_address(name: str | Path) -> bool:
    return str(name).lower().startswith(("hf://", "https://", "http://"))


def from_hub(address: str, default_file: str) -> Path:
    from huggingface_hub import hf_hub_download

    move_hub_cache()
    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 2 or not all(parts):
        raise UserError(f"'{address}' should read hf://OWNER/REPO/FILE.")
    repo, _, revision = parts[1].partition("@")
    try:
        filename = parts[2] if len(parts) == 3 else default_file
        return Path(hf_hub_download(f"{parts[0]}/{repo}", filename, revision=revision or None))
    except Exception as error:  # the client's errors differ by transport and version
        raise UserError(f"{address} could not be downloaded: {str(error).strip().splitlines()[0]}") from None


def from_web(address: str) -> Path:
    """The cached copy. Only a whole download becomes one."""
    try:
        parts = urlsplit(address)
    except ValueError as error:
        raise UserError(f"The model's address is malformed: {error}.") from None
    shown = public_name(address)
    if parts.username:
        raise UserError(f"{shown} is given with a login, which is not supported. Download the file yourself.")
    name = re.sub(r"[^\w.-]", "_", unquote(parts.path).rpartition("/")[2], flags=re.ASCII)[-100:]
    path = cache_dir("models") / f"{hashlib.sha256(ascii(address).encode()).hexdigest()[:16]}-{name}"
    if path.is_file():
        return path
    with locked(Path(f"{path}.lock"), f"Another process is downloading {shown}.", wait=True):
        if not path.is_file():
            with replacing(path) as scratch:
                with scratch.open("wb") as file:
                    _fetch(address, file, shown)
                check_download(scratch, shown)
    return path


def check_download(path: Path, shown: str | Path) -> None:
    """Refuse what a failed download leaves under a model's name."""
    with path.open("rb") as file:
        start = file.read(256).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        raise UserError(f"{shown} is empty. Download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{shown} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head", b"<!--")):
        raise UserError(f"{shown} is a web page, not the model. Download the file that the page offers.")


def _fetch(address: str, file: IO[bytes], shown: str) -> None:
    escaped = quote(address, safe="%/:?#[]@!$&'()*+,;=")
    try:
        request = urllib.request.Request(escaped, headers={"User-Agent": "sgan-lightning"})
        with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
            _copy(response, file, shown)
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(f"{shown} could not be downloaded: {getattr(error, 'reason', error)}.") from None


def _copy(response: HTTPResponse, file: IO[bytes], shown: str) -> None:
    size = response.length  # None if the server does not say
    limits.check_size(size or 0, shown)
    with progress(f"Downloading {shown}, in MB", math.ceil((size or 0) / MEGABYTE)) as advance:
        while chunk := response.read(MEGABYTE):
            file.write(chunk)
            limits.check_size(file.tell(), shown)
            advance(1)
    if size is not None and file.tell() < size:
        raise ConnectionError(f"it ended after {file.tell():,} of {size:,} bytes")
    say(f"Downloaded {shown} to {cache_dir('models')}")

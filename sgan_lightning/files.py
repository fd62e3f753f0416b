"""Paths, caches, locks, atomic writes, and the rule that nothing is replaced without --overwrite."""

import errno
import os
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout
from platformdirs import user_cache_path

from sgan_lightning.console import say
from sgan_lightning.errors import UserError


def user_path(text: str | os.PathLike[str]) -> Path:
    """Return a path that a user wrote, with ~ expanded to the home folder."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise UserError(f"'{text}' starts with an unknown user's home. For your own, write ~/.") from None


def out_folder(text: str | os.PathLike[str]) -> Path:
    """Return a folder to write into, which need not exist yet."""
    folder = user_path(text)
    if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise UserError(f"{file} is a file, where a folder is needed. Choose another --out.")
    return folder


def refuse_existing(paths: Iterable[Path], overwrite: bool, sources: Iterable[Path] = ()) -> None:
    """Raise `UserError` if a path exists. Even `overwrite` never replaces a folder or one of `sources`."""
    sources = [source for source in sources if source.exists()]
    for path in paths:
        out_folder(path.parent)
        if path.is_dir():
            raise UserError(f"{path} is a folder, where a file is needed. Choose another place.")
        if path.exists() and any(path.samefile(source) for source in sources):
            raise UserError(f"{path} is also an input, and would be destroyed. Choose another place.")
        if path.exists() and not overwrite:
            raise UserError(f"{path} already exists. Choose another place, or give --overwrite.")


@contextmanager
def claiming(paths: Sequence[Path], overwrite: bool, sources: Iterable[Path] = ()) -> Iterator[None]:
    """Reserve a job's files while the block works and writes them, after the checks of `refuse_existing`.

    Without this, two commands could both find a file free, and the slower would replace the other's.
    The first path stands for the job, so it should be one that every such job writes.
    """
    if not paths:
        yield
        return
    folder = out_folder(paths[0].parent)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = folder / f".{zlib.crc32(os.fsencode(paths[0].name.casefold())):08x}.lock"
    with locked(lock, f"Another command is writing {paths[0]}. Choose another place."):
        try:
            refuse_existing(paths, overwrite, sources)
            yield
        finally:
            with suppress(OSError):  # only the folders of a job that wrote nothing are empty
                lock.unlink()
                for path in created:
                    path.rmdir()


def cache_dir(name: str) -> Path:
    """Return the folder of one cache. The environment variable SGAN_CACHE moves them all."""
    root = os.environ.get("SGAN_CACHE") or user_cache_path("sgan-lightning", appauthor=False)
    return user_path(root) / name


def move_hub_cache() -> None:
    """Call before any download from the Hugging Face Hub, so that SGAN_CACHE moves that cache too."""
    from huggingface_hub import constants

    if os.environ.get("SGAN_CACHE") and "HF_HUB_CACHE" not in os.environ:
        constants.HF_HUB_CACHE = str(cache_dir("hub"))
        os.environ.setdefault("HF_XET_CACHE", str(cache_dir("xet")))


@contextmanager
def utf8_name(path: Path) -> Iterator[str]:
    """Yield a name for an existing file that Rust libraries accept, even if its own is not UTF-8."""
    if str(path).encode(errors="replace").decode() == str(path):
        yield str(path)
    else:
        with path.open("rb") as file:
            yield f"/dev/fd/{file.fileno()}"


class WriteError(OSError):
    """An OSError that names the file a user asked for, not a scratch file or none."""

    def __str__(self) -> str:
        return f"{self.filename} could not be written: {self.strerror}."


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in the block's OSErrors, except those about another file."""
    try:
        yield
    except OSError as error:
        named = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str | bytes | Path) else path
        if named not in (path, *path.parents) and not named.name.endswith(".partial"):
            raise
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: Path, *, overwrite: bool = True, sync: bool = True) -> Iterator[Path]:
    """Yield a scratch path to write, which takes the place of `path` only once it is whole.

    Args:
        path: The file to write.
        overwrite: If false, raise `UserError` rather than replace a file that has appeared meanwhile.
        sync: Wait until the bytes are on the disk, so that they survive a power cut.
    """
    scratch = path.with_name(f".{path.name[:24]}.{uuid.uuid4().hex}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            if sync:
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
            if not overwrite:
                try:
                    path.touch(exist_ok=False)
                except FileExistsError:
                    raise UserError(
                        f"Another command has just written {path}. Choose another place."
                    ) from None
            scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that starts like a formula, which a spreadsheet runs even in quotes."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


@contextmanager
def locked(path: Path, busy: str, *, wait: bool = False) -> Iterator[None]:
    """Hold the lock file `path`. If it is taken, raise `UserError(busy)`; or with `wait`, say it and wait.

    The system ends the lock with its process. Where a network folder has no lock service, a marker file
    stands in, which outlives a process that is killed on another machine.
    """
    lock: BaseFileLock = FileLock(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = _try(lock)
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            lock = SoftFileLock(f"{path}.held")
            held, busy = _try(lock), f"{busy} If that process is gone, delete {lock.lock_file}."
    if not held:
        if not wait:
            raise UserError(busy)
        say(busy)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _try(lock: BaseFileLock) -> bool:
    with suppress(Timeout):
        lock.acquire(blocking=False)
    return lock.is_locked

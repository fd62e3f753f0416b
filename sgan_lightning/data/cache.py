"""Keeps the cache whole and within its size.

An entry is a file or folder NAME in one of the `REBUILDABLE` caches. Beside it lie NAME.seal with its
checksums, NAME.lock while it is being made, and a NAME.*.lease for each process that uses it.
"""

import json
import os
import re
import shutil
import threading
import time
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from sgan_lightning.console import say
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, locked, write_text

REBUILDABLE = ("images", "unpacked", "features", "memos")  # never downloads, which an offline node needs
# SGAN_CACHE may be a folder whose `images` are someone's own, so only these names are ever evicted.
OWN_NAME = re.compile(r"\.?[0-9a-f]{32}(\.([0-9a-f]{32}|codes|float32|held|lease|lock|partial|seal))*")
DEFAULT_LIMIT_GB = 100
LEASE_SECONDS = 600
ALWAYS_CHECKED_BYTES = 4 << 20


def key(*parts: object) -> str:
    return xxh3_128(ascii(parts).encode()).hexdigest()


def file_stamp(path: str | Path) -> str:
    """Changes whenever the content might have; the change time catches edits that keep the size and date."""
    try:
        status = os.stat(path)  # noqa: PTH116 - building a Path for each of millions of files is slow
    except OSError:
        return "unreachable"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def checksum(path: Path) -> str:
    """Of a file's content. A large file is read again only when its stamp changes."""

    def read() -> str:
        digest = xxh3_128()
        with path.open("rb", buffering=0) as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()

    if path.stat().st_size <= ALWAYS_CHECKED_BYTES:
        return read()
    return memoized(key("checksum", str(path), file_stamp(path)), read)


def recall(name: str) -> Any:
    """What `memoized` keeps under this name; None if that is missing or damaged."""
    path = cache_dir("memos") / name
    with suppress(OSError, ValueError):
        check, _, text = path.read_text().partition("\n")
        if check == key(text):
            _touch(path)
            return json.loads(text)
    return None


def memoized(name: str, compute: Callable[[], Any]) -> Any:
    """A JSON value that one process computes for all. With a read-only cache, each computes it."""
    if (value := recall(name)) is not None:
        return value
    path = cache_dir("memos") / name
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(making(path))
        if (value := recall(name)) is None:
            value = json.loads(text := json.dumps(compute()))
            with suppress(OSError):
                write_text(path, f"{key(text)}\n{text}")
    return value


def seal(entry: Path, files: Iterable[Path] | None = None) -> None:
    """Mark an entry as finished, with the checksums of `files`; by default all of it."""
    files = files or (file for file in _files(entry) if file.suffix != ".lock")
    sums = {file.relative_to(entry.parent).as_posix(): checksum(file) for file in files}
    write_text(_beside(entry, "seal"), json.dumps(sums))


def is_whole(entry: Path) -> bool:
    try:
        sums = json.loads(_beside(entry, "seal").read_text())
        return bool(sums) and all(checksum(entry.parent / name) == known for name, known in sums.items())
    except (OSError, ValueError, AttributeError):
        return False


def discard(entry: Path) -> None:
    for path in _beside(entry, "seal"), entry:
        _remove(path)


def discard_if_damaged(entry: Path) -> None:
    if _beside(entry, "seal").exists() and not is_whole(entry):
        discard(entry)


@contextmanager
def making(entry: Path) -> Iterator[None]:
    with locked(_beside(entry, "lock"), "Waiting for another process that has the same data", wait=True):
        yield


def ensure(entry: Path, size: int, build: Callable[[], object]) -> "Lease":
    """Build an entry of about `size` bytes, unless it is there and whole."""
    lease = Lease(entry)
    if not is_whole(entry):
        with making(entry):
            if not is_whole(entry):
                discard(entry)
                make_room(size)
                build()
                seal(entry)
    return lease


class Lease:
    """Keeps an entry from eviction for as long as this object lives.

    It is a file that is touched now and then, which works between machines and without a lock service.
    """

    def __init__(self, entry: Path) -> None:
        path, ended = _beside(entry, f"{uuid.uuid4().hex}.lease"), threading.Event()
        with suppress(OSError):  # nothing is evicted from a read-only cache
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        threading.Thread(target=_renew, args=(path, ended), daemon=True).start()
        weakref.finalize(self, _release, entry, path, ended, os.getpid())


def make_room(size: int) -> None:
    """Evict the entries that were used longest ago, and are not in use, until `size` more bytes fit."""
    entries: dict[Path, list[Path]] = defaultdict(list)
    for folder in map(cache_dir, REBUILDABLE):
        for path in (path for path in folder.glob("*") if OWN_NAME.fullmatch(path.name)):
            entries[folder / (path.name.partition(".")[0] or path.name)].append(path)
    sizes = {
        entry: sum(_status(file)[0] for path in paths for file in _files(path))
        for entry, paths in entries.items()
    }
    excess, freed = sum(sizes.values()) + size - _limit(max([size, *sizes.values()])), 0
    for entry in sorted(entries, key=lambda entry: max(_status(path)[1] for path in entries[entry])):
        if freed >= excess:
            break
        if not _in_use(entry):
            for path in sorted(entries[entry], key=lambda path: path.suffix != ".seal"):
                with suppress(OSError):  # another user's
                    _remove(path)
            freed += sizes[entry]
    if freed >= 1e8:
        say(f"Removed {freed / 1e9:,.1f} GB of unused data from the cache, whose size SGAN_CACHE_GB sets")


def _limit(largest: int) -> float:
    """The size limit. The default exceeds the largest entry, or a small job would evict a huge set."""
    if text := os.environ.get("SGAN_CACHE_GB"):
        with suppress(ValueError):
            if float(text) >= 0:
                return float(text) * 1e9
        raise UserError(f"SGAN_CACHE_GB is a number of gigabytes, such as 200, not '{text}'.")
    cache_dir("").mkdir(parents=True, exist_ok=True)
    return max(min(DEFAULT_LIMIT_GB * 1e9, shutil.disk_usage(cache_dir("")).total / 4), 2 * largest)


def _in_use(entry: Path) -> bool:
    """Scratch files and memos have no leases, and count as in use while they are fresh."""
    unleased = entry.name.startswith(".") or entry.parent.name == "memos"
    signs = entry.parent.glob(f"{entry.name}*" if unleased else f"{entry.name}.*.lease")
    return any(time.time() - _status(path)[1] < LEASE_SECONDS for path in signs)


def _renew(path: Path, ended: threading.Event) -> None:
    while not ended.wait(LEASE_SECONDS / 10):
        _touch(path)


def _release(entry: Path, path: Path, ended: threading.Event, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        ended.set()
        _touch(_beside(entry, "seal"))
        with suppress(OSError):
            path.unlink()


def _beside(entry: Path, suffix: str) -> Path:
    return entry.with_name(f"{entry.name}.{suffix}")


def _files(path: Path) -> list[Path]:
    return [Path(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]


def _status(path: Path) -> tuple[int, float]:
    """The size and the time of last use; zeros for what another process has just removed."""
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime
    return 0, 0


def _touch(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)

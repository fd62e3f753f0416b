"""Keeps prepared data in a cache of limited size.

An entry is a file or folder NAME in one of the `REBUILDABLE` caches. NAME.seal marks it as finished, its
maker holds NAME.lock, and each of its users leaves a NAME.*.lease.
"""

import json
import os
import re
import shutil
import time
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import lru_cache
from hashlib import file_digest
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock
from xxhash import xxh3_128

from sgan_lightning.console import say
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, locked, write_text

REBUILDABLE = ("images", "unpacked", "features", "memos")  # never downloads, which an offline node needs
# SGAN_CACHE may be a folder whose `images` are someone's own, so only these names are ever evicted.
OWN_NAME = re.compile(r"\.?[0-9a-f]{32}(\.([0-9a-f]{32}|codes|float32|held|lease|lock|partial|seal))*")
DEFAULT_LIMIT_GB = 100
SMALL_FILE_BYTES = 4 << 20
ABANDONED_SECONDS = 3600  # a scratch file that has not grown for this long has lost its writer
UNMEASURED_BYTES = 1e9  # the most that `ensure` adds before it measures the cache again

_spare_bytes: dict[Path, float] = defaultdict(float)


def key(*parts: object) -> str:
    """Return a name for whatever depends on exactly these parts."""
    return xxh3_128(ascii(parts).encode()).hexdigest()


def file_stamp(path: str | Path) -> str:
    """Return a text that changes with any edit of the file, even one that keeps its size and date."""
    try:
        status = os.stat(path)  # noqa: PTH116 - building a Path for each of millions of files is slow
    except OSError:
        return "unreachable"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def checksum(path: Path) -> str:
    """Hash a file's content. A large file is read again only when its stamp changes."""

    def read() -> str:
        with path.open("rb") as file:
            return file_digest(file, xxh3_128).hexdigest()

    is_small = path.stat().st_size <= SMALL_FILE_BYTES
    return read() if is_small else memoized(key("checksum", str(path), file_stamp(path)), read)


def recall(name: str) -> Any:
    """Return what `memoized` keeps under this name, or None."""
    with suppress(OSError, ValueError):
        if is_whole(path := cache_dir("memos") / name):
            return json.loads(path.read_text())
    return None


def memoized(name: str, compute: Callable[[], Any]) -> Any:
    """Return a JSON value that one process computes for all. With a read-only cache, each computes it."""
    if (value := recall(name)) is not None:
        return value
    path = cache_dir("memos") / name
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(making(path))
        if (value := recall(name)) is None:  # unless the process that held the lock has just computed it
            value = json.loads(text := json.dumps(compute()))
            with suppress(OSError):
                write_text(path, text)
                seal(path)
    return value


def ensure(entry: Path, size: int, build: Callable[[], object]) -> "Lease":
    """Build an entry of about `size` bytes, unless it is whole. `build` finds what a killed build left."""
    lease = Lease(entry)
    if not is_whole(entry):
        with making(entry):
            if not is_whole(entry):
                if _beside(entry, "seal").exists():
                    discard(entry)
                spare = _spare_bytes[cache_dir("")] - size  # measuring for each of many shards is slow
                _spare_bytes[cache_dir("")] = spare if spare > 0 else min(make_room(size), UNMEASURED_BYTES)
                build()
                seal(entry)
    return lease


def making(entry: Path) -> AbstractContextManager[None]:
    """Keep other processes from making the same entry."""
    return locked(_beside(entry, "lock"), "Waiting for another process that has the same data", wait=True)


def seal(entry: Path) -> None:
    """Mark an entry as finished, noting its files' sizes and dates so that a later change shows."""
    files = [file for file in _files(entry) if file.suffix != ".lock"]
    _beside(entry, "seal").write_text(json.dumps({os.path.relpath(f, entry): _status(f) for f in files}))


def is_whole(entry: Path) -> bool:
    """Return whether the entry is finished, and none of its files has changed since."""
    with suppress(OSError, ValueError):
        noted = json.loads(_beside(entry, "seal").read_text())
        return all(list(_status(entry / name)) == status for name, status in noted.items())
    return False


def discard(entry: Path) -> None:
    _remove(_beside(entry, "seal"))
    _remove(entry)


class Lease:
    """Keeps an entry from eviction while this object and its process live."""

    def __init__(self, entry: Path) -> None:
        lock = _process_lock(cache_dir("memos"), os.getpid())
        path = _beside(entry, f"{uuid.uuid4().hex}.{Path(lock.lock_file).stem}.lease")
        with suppress(OSError):  # nothing is evicted from a read-only cache
            entry.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        weakref.finalize(self, _release, entry, path, lock)


def make_room(size: int) -> float:
    """Evict the unused entries that were used longest ago until `size` bytes fit. Return the room beyond."""
    entries: dict[Path, list[Path]] = defaultdict(list)
    for folder in map(cache_dir, REBUILDABLE):
        for path in filter(lambda path: OWN_NAME.fullmatch(path.name), folder.glob("*")):
            entries[folder / path.name[:32]].append(path)
    sizes = {entry: sum(_status(f)[0] for path in entries[entry] for f in _files(path)) for entry in entries}
    excess, freed = sum(sizes.values()) + size - _limit(max([size, *sizes.values()])), 0
    for entry in sorted(entries, key=lambda entry: max(_status(path)[1] for path in entries[entry])):
        if freed < excess and not any(map(_is_in_use, entries[entry])):
            with suppress(OSError):  # it may be another user's
                for path in entries[entry]:
                    _remove(path)
            freed += sizes[entry]
    if freed >= 1e8:
        say(f"Removed {freed / 1e9:,.1f} GB of unused data from the cache, whose size SGAN_CACHE_GB sets")
    return freed - excess


def _limit(largest: int) -> float:
    """Return the size limit. The default exceeds the largest entry, or a small job would evict a huge set."""
    if text := os.environ.get("SGAN_CACHE_GB"):
        with suppress(ValueError):
            if float(text) >= 0:
                return float(text) * 1e9
        raise UserError(f"SGAN_CACHE_GB is a number of gigabytes, such as 200, not '{text}'.")
    return max(min(DEFAULT_LIMIT_GB * 1e9, free_and_total_bytes()[1] / 4), 2 * largest)


def free_and_total_bytes() -> tuple[int, int]:
    """Measure the disk that holds the cache."""
    cache_dir("").mkdir(parents=True, exist_ok=True)
    disk = shutil.disk_usage(cache_dir(""))
    return disk.free, disk.total


@lru_cache(maxsize=1)
def _process_lock(folder: Path, process: int) -> BaseFileLock:
    """Take the one lock that stands for all of this process's leases. The system ends it with the process."""
    lock = FileLock(folder / f"{uuid.uuid4().hex}.lock", thread_local=False)
    with suppress(OSError):  # without a lock service, every lease counts as in use
        lock.acquire()
    return lock


def _is_in_use(path: Path) -> bool:
    if path.suffix == ".lease":
        path = cache_dir("memos") / f"{path.stem[-32:]}.lock"
    if path.suffix != ".lock":
        return path.suffix == ".partial" and time.time() - _status(path)[1] < ABANDONED_SECONDS
    with suppress(OSError), FileLock(path, blocking=False):
        return False
    return True


def _release(entry: Path, lease: Path, lock: BaseFileLock) -> None:
    """End a lease. Until this call, its arguments keep the process's lock alive."""
    with suppress(OSError):
        lease.unlink()
        os.utime(_beside(entry, "seal"))  # which dates the entry's last use


def _beside(entry: Path, suffix: str) -> Path:
    return entry.with_name(f"{entry.name}.{suffix}")


def _files(path: Path) -> list[Path]:
    return [Path(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]


def _status(path: Path) -> tuple[int, float]:
    """Return a file's size and date, or zeros if another process has just removed it."""
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime
    return 0, 0


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)

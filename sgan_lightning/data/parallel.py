"""Image work on every core that the job has."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores(ranks: int = 1) -> int:
    """One of this machine's `ranks` processes' share, within its affinity, its container and SLURM's grant."""
    from joblib import cpu_count

    own = cpu_count()
    return max(min(own, int(os.environ.get("SLURM_CPUS_ON_NODE") or own) // ranks), 1)


def map_ahead(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Like `pool.map`, but only a little ahead of the reader, so that memory stays flat. It ends the pool."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], chunk: int = 8
) -> Iterator[Result]:
    """On threads: Pillow releases the GIL, and processes would re-run a script with no `__main__` guard."""
    threads, remaining = cores(), iter(items)
    chunks = iter(lambda: list(islice(remaining, chunk)), [])
    pool = ThreadPoolExecutor(threads)
    for results in map_ahead(pool, lambda part: list(map(function, part)), chunks, 2 * threads):
        yield from results

"""Image work on every core that the job has."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores(ranks: int = 1) -> int:
    """The cores for each of this machine's `ranks`, within the affinity, the container and the SLURM job."""
    from joblib import cpu_count

    own = cpu_count()
    return max(min(own, int(os.environ.get("SLURM_CPUS_ON_NODE") or own) // ranks), 1)


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], chunk: int = 8
) -> Iterator[Result]:
    """Like `Executor.map`, but only a little ahead of the reader, so that memory stays flat.

    It uses threads: Pillow releases the GIL, and processes would re-run a script with no `__main__` guard.
    """
    threads, remaining = cores(), iter(items)
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[list[Result]]] = deque()
    try:
        while part := list(islice(remaining, chunk)):
            pending.append(pool.submit(list, map(function, part)))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)

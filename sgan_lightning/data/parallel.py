"""Image work on every core that the job has."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores(ranks: int = 1) -> int:
    """Count the cores for each of this machine's `ranks`, within the container and the SLURM job."""
    from joblib import cpu_count

    own = cpu_count()
    return max(min(own, int(os.environ.get("SLURM_CPUS_ON_NODE") or own) // ranks), 1)


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], chunk: int = 8, threads: int | None = None
) -> Generator[Result, None, None]:
    """Map in threads, only a little ahead of the reader. joblib and `Executor.map` would fill the memory."""
    threads, remaining = threads or cores(), iter(items)
    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while part := list(islice(remaining, chunk)):
            pending.append(pool.submit(list, map(function, part)))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()

"""Work shared among the cores, for NumPy and Arrow, which release the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from loky import cpu_count

_WORTH_THREADS = 200_000


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], size: int
) -> Iterator[Result]:
    """`map`, on several threads if `size`, the bytes or cells to work on, repays starting them.

    Only a few items are drawn ahead, so a file can pass through without being held whole.
    """
    if size < _WORTH_THREADS:
        yield from map(work, items)
        return
    threads = min(cpu_count(), 8)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_slabs[Result](work: Callable[[slice], Result], rows: int, columns: int = 1) -> list[Result]:
    """`work` on each run of rows that is small enough to stay in a core's cache."""
    step = max(_WORTH_THREADS // max(columns, 1), 1000)
    slabs = (slice(start, min(start + step, rows)) for start in range(0, rows, step))
    return list(in_parallel(work, slabs, rows * columns))

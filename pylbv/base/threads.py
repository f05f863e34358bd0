"""Run a job on several cores through a thread pool, over single-threaded BLAS.

The work is split into the same chunks on any machine, so results do not depend on the number of threads.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from pylbv.base.limits import get_core_limit

_WORKER_PREFIX = "pylbv-worker"


def get_thread_count() -> int:
    """Return the number of cores that this process may use. Launchers set it for each job in OMP_NUM_THREADS."""
    thread_count = os.environ.get("OMP_NUM_THREADS", "")
    if thread_count.isdecimal() and int(thread_count) > 0:
        return int(thread_count)
    return get_core_limit()


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads_per_core: int = 1
) -> Iterator[Result]:
    """Yield `function` of each of `items` in order, with few in memory. `function` should release the GIL."""
    thread_count = threads_per_core * get_thread_count()
    is_serial = thread_count == 1 or threading.current_thread().name.startswith(_WORKER_PREFIX)
    blas_limit = None if is_serial else _try_limit_blas()
    if blas_limit is None:
        yield from map(function, items)
        return
    with blas_limit, ThreadPoolExecutor(thread_count, _WORKER_PREFIX) as pool:
        futures: deque[Future[Result]] = deque()
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


def run_on_slices(function: Callable[[slice], object], length: int, width: int) -> None:
    """Call `function` on each `width`-long slice of `range(length)`, in parallel."""
    deque(parallel_map(function, (slice(start, start + width) for start in range(0, length, width))), maxlen=0)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context that limits BLAS to one thread, whose others would only spin between many small products."""
    return (get_thread_count() > 1 and _try_limit_blas()) or nullcontext()


def _try_limit_blas() -> AbstractContextManager[object] | None:
    """Return a context in which BLAS has one thread, or None if that would affect a host program's other threads."""
    if all(library["num_threads"] == 1 for library in _get_blas_controller().info()):
        return nullcontext()
    active_threads = {thread for thread in threading.enumerate() if not thread.daemon} | {threading.current_thread()}
    return _get_blas_controller().limit(limits=1) if active_threads == {threading.main_thread()} else None


@cache
def _get_blas_controller() -> Any:
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import scipy.linalg  # noqa: F401  # SciPy bundles a second BLAS, which must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")

"""Merge the requests of concurrent threads into batches.

Nothing waits for a batch to fill: the requests that arrive while one batch runs form the next ones. A lone request is
therefore never delayed, and batches grow when the device is the bottleneck.
"""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from threading import Condition


class BatchQueue[Request, Result]:
    def __init__(
        self, run_batch: Callable[[list[Request]], list[Result]], get_key: Callable[[Request], Hashable], max_size: int
    ) -> None:
        """Serve requests by `run_batch`, which takes at most `max_size` of them that have equal `get_key`."""
        self._run_batch, self._get_key, self._max_size = run_batch, get_key, max_size
        self._pending: dict[Future[Result], Request] = {}  # oldest first
        self._condition, self._is_running = Condition(), False

    def run_requests(self, requests: Sequence[Request]) -> list[Result]:
        """Return the result of each of `requests`, or raise its batch's error. The callers run the batches in turn."""
        futures: list[Future[Result]] = [Future() for _ in requests]
        with self._condition:
            self._pending.update(zip(futures, requests, strict=True))
        while batch := self._take_batch(futures):
            try:
                for future, result in zip(batch, self._run_batch(list(batch.values())), strict=True):
                    future.set_result(result)
            except BaseException as error:
                for future in batch:
                    if not future.done():
                        future.set_exception(error)
                if not isinstance(error, Exception):  # an interrupt is this thread's, whoever's batch it ran
                    raise
            finally:
                with self._condition:
                    self._is_running = False
                    self._condition.notify_all()
        return [future.result() for future in futures]

    def _take_batch(self, futures: list[Future[Result]]) -> dict[Future[Result], Request]:
        """Wait until no batch runs, and return that of the oldest request; or an empty one once `futures` are done."""
        with self._condition:
            while not all(future.done() for future in futures):
                if not self._is_running:
                    self._is_running, key = True, self._get_key(next(iter(self._pending.values())))
                    matching = [future for future, request in self._pending.items() if self._get_key(request) == key]
                    return {future: self._pending.pop(future) for future in matching[: self._max_size]}
                self._condition.wait()
        return {}

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401  # loads both copies of BLAS
from threadpoolctl import threadpool_info, threadpool_limits

from pylbv.base.threads import parallel_map


def get_blas_thread_counts(_=None):
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def host_with_two_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpool_limits(2, "blas"):
        yield


def test_parallel_map_limits_blas_threads_and_restores_them():
    assert list(parallel_map(get_blas_thread_counts, range(2))) == [{1}, {1}]
    assert get_blas_thread_counts() == {2}


def test_parallel_map_leaves_blas_unchanged_in_threaded_host():
    barrier = threading.Barrier(4, timeout=60)

    def wait_and_get_counts(_):
        barrier.wait()
        return get_blas_thread_counts()

    with ThreadPoolExecutor(4) as host:
        seen = list(host.map(lambda _: list(parallel_map(wait_and_get_counts, [0])), range(4)))
    assert seen == [[{2}]] * 4
    assert get_blas_thread_counts() == {2}


def test_parallel_map_uses_pool_if_host_blas_has_one_thread():
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as host:
        names = host.submit(list, parallel_map(lambda _: threading.current_thread().name, [0])).result()
    assert names[0].startswith("pylbv")

"""The work directory, whose journals hold each finished row's annotation until the output is written.

Each process appends to a new journal, so jobs need no coordination, and their number may change between runs. A line's
key hashes the row, its audio file and the settings, so nothing stale is reused.
"""

import hashlib
import heapq
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from pathlib import Path

from pylbv.base.locks import try_lock
from pylbv.errors import InputError
from pylbv.recogniser.annotation.corpus import Task
from pylbv.recogniser.annotation.labels import Annotation

log = logging.getLogger(__name__)

BLOCK_ROWS = 512  # a journal's lines are out of order by less than this
_LOCK_FILE = "pylbv-annotate.lock"
_MAX_OPEN_JOURNALS = 64

type RowKey = tuple[int, str]  # the row's index in the corpus, and its hash


def compute_row_key(index: int, task: Task, fingerprint: str) -> RowKey:
    """Return the key of `task`, which is row `index`, under the settings that have `fingerprint`."""
    text = json.dumps([fingerprint, task[1:], task.stat_audio()])
    return index, hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@contextmanager
def acquire_work_directory(output: Path) -> Iterator[Path]:
    """Yield the locked work directory of `output`. Remove it if the block succeeds, or leaves no row or log."""
    directory = output.absolute().with_name(f".{output.name}.work")  # hidden, so that no search for audio enters it
    if directory.exists() and not (directory / _LOCK_FILE).exists() and any(directory.iterdir()):
        raise InputError(f"{directory} is the work directory, but contains other files; give the output another name")
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / _LOCK_FILE).open("a") as lock:
        if not try_lock(lock.fileno()):
            raise InputError(f"another `pylbv annotate` is writing {output}; wait for it, or stop it")
        is_resumable = False
        try:
            yield directory
        except BaseException:
            is_resumable = any(
                path.stat().st_size for path in [*directory.glob("*.journal"), *directory.rglob("*.log")]
            )
            raise
        finally:
            if is_resumable:
                log.info("The same command resumes from the work directory. To discard it, remove %s", directory)
            else:
                lock.close()  # or NFS would keep the file
                shutil.rmtree(directory, ignore_errors=True)


def write_journal(directory: Path, name: str, results: Iterable[tuple[RowKey, Annotation]]) -> None:
    """Write each of `results` at once to a new journal in `directory`, whose file name starts with `name`."""
    with (directory / f"{name}.{os.urandom(4).hex()}.journal").open("x", encoding="utf-8") as file:
        for result in results:
            print(json.dumps(result), file=file, flush=True)


def compact_journals(directory: Path) -> list[Path]:
    """Return the journals in `directory`, after merging any that could not all be open at once."""
    paths = sorted(directory.glob("*.journal"), key=lambda path: path.stat().st_size)
    if len(paths) <= _MAX_OPEN_JOURNALS:
        return paths
    write_journal(directory, "merged", _merge_journals(paths[:_MAX_OPEN_JOURNALS]))
    for path in paths[:_MAX_OPEN_JOURNALS]:
        path.unlink()
    return compact_journals(directory)


class JournalReader:
    """Looks up keys, in ascending order of index, in the journals at `paths`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._results = _merge_journals(paths)
        self._next = next(self._results, None)

    def find_annotation(self, key: RowKey) -> Annotation | None:
        """Return the annotation of `key`, or None if no journal has it."""
        while self._next and self._next[0] < key:
            self._next = next(self._results, None)
        return self._next[1] if self._next and self._next[0] == key else None


def _merge_journals(paths: Sequence[Path]) -> Iterator[tuple[RowKey, Annotation]]:
    return heapq.merge(*map(_read_journal, paths), key=itemgetter(0))


def _read_journal(path: Path) -> Iterator[tuple[RowKey, Annotation]]:
    """Yield the results in the journal `path`, sorted by key."""
    heap: list[tuple[RowKey, int, Annotation]] = []
    with path.open("rb") as file:
        for number, line in enumerate(file):
            with suppress(ValueError):  # a kill may cut the last line
                key, values = json.loads(line)
                heapq.heappush(heap, (tuple(key), number, Annotation(*values)))
            if len(heap) > BLOCK_ROWS:
                yield heapq.heappop(heap)[::2]
    yield from (item[::2] for item in sorted(heap))

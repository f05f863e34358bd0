"""Annotate a corpus: score the rows that no journal has yet, here or in jobs, and then write the output."""

import json
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from pathlib import Path

from pylbv.base.progress import clear_progress_bar, track_progress
from pylbv.base.safety import Output, check_outputs
from pylbv.base.shards import Shard
from pylbv.errors import InputError
from pylbv.recogniser.annotation.corpus import Corpus, Task
from pylbv.recogniser.annotation.journal import (
    JournalReader,
    RowKey,
    acquire_work_directory,
    compact_journals,
    compute_row_key,
    write_journal,
)
from pylbv.recogniser.annotation.labels import Annotation
from pylbv.recogniser.annotation.output import OutputWriter, Record
from pylbv.recogniser.annotation.progress import Progress
from pylbv.recogniser.annotation.scoring import Scorer
from pylbv.recogniser.annotation.summary import AnnotationSummary

log = logging.getLogger(__name__)

type Launcher = Callable[[Path, int], None]  # given a task list and its length, runs `annotate_shard` on all its shards


def annotate_corpus(
    scorer: Scorer, corpus: Corpus, output: Path, only_ok: bool, force: bool, launcher: Launcher | None = None
) -> AnnotationSummary:
    """Write the rows of `corpus`, annotated by `scorer`, to `output`, and return their counts."""
    writer, fingerprint, summary = OutputWriter(output, corpus), scorer.compute_fingerprint(), AnnotationSummary()
    check_outputs([Output(output)], corpus.paths, force=force)
    if not any(corpus):
        raise InputError(f"{corpus.paths[0]} has no rows; give a corpus with a row for each utterance")
    if only_ok and not any(task.label for _, task in corpus):
        raise InputError("no row claims a language, so none can be ok; head a column `language`, or give --label")

    def look_up_rows(paths: list[Path]) -> Iterator[tuple[Record, RowKey, Task, Annotation | None]]:
        journals = JournalReader(paths)
        for index, (record, task) in enumerate(corpus):
            key = compute_row_key(index, task, fingerprint)
            yield record, key, task, journals.find_annotation(key)

    def list_pending() -> Iterator[tuple[RowKey, Task]]:
        return ((key, task) for _, key, task, annotation in look_up_rows(earlier_journals) if annotation is None)

    def count_pending() -> int:
        return sum(1 for _ in list_pending()) if earlier_journals else corpus.count_rows()

    def collect_rows() -> Iterator[tuple[Record, Annotation]]:
        for record, _, task, annotation in look_up_rows(compact_journals(directory)):
            if annotation is None:
                raise InputError(f"{task.location}: the row or its audio changed during the run; run it again")
            summary.add_row(task.label, annotation, scorer.model)
            yield record, annotation

    with acquire_work_directory(output) as directory:
        earlier_journals = compact_journals(directory)
        if earlier_journals:
            log.info("Resuming from %s", directory)
        try:
            if launcher:
                launcher(*_write_tasks(directory, list_pending()))
            else:
                write_journal(directory, "main", _report_progress(scorer.annotate_tasks(list_pending()), count_pending))
        finally:
            clear_progress_bar()
        check_outputs([Output(output)], corpus.paths, force=force)  # the file may have appeared during the run
        writer.write_rows(collect_rows(), only_ok)
    return summary


def annotate_shard(scorer: Scorer, task_list: Path, task_count: int, shard: Shard) -> None:
    """Write a journal, beside `task_list`, for those of its `task_count` tasks that are in `shard` and unfinished."""
    numbers, name = shard.select_items(range(task_count)), f"job{shard.number}"
    journals = JournalReader(list(task_list.parent.glob(f"{name}.*.journal")))  # the job may have been restarted
    with task_list.open(encoding="utf-8") as file:
        lines = map(json.loads, islice(file, numbers[0], numbers[-1] + 1))
        tasks = (((index, digest), Task.from_json(values)) for (index, digest), values in lines)
        pending = ((key, task) for key, task in tasks if journals.find_annotation(key) is None)
        write_journal(task_list.parent, name, track_progress(scorer.annotate_tasks(pending), len(numbers)))


def _write_tasks(directory: Path, tasks: Iterable[tuple[RowKey, Task]]) -> tuple[Path, int]:
    """List `tasks` in `directory`, so that no job has to parse the corpus. Return the list's path and length."""
    path, count = directory / "tasks.jsonl", 0
    path.unlink(missing_ok=True)  # the jobs of a killed run may still be reading it
    with path.open("w", encoding="utf-8") as file:
        for task in tasks:
            print(json.dumps(task), file=file)
            count += 1
    return path, count


def _report_progress(
    results: Iterable[tuple[RowKey, Annotation]], count_pending: Callable[[], int]
) -> Iterator[tuple[RowKey, Annotation]]:
    """Yield `results` and report progress. A thread runs `count_pending`, so that the start does not wait."""
    total: Future[int] = Future()

    def count_rows() -> None:
        try:
            total.set_result(count_pending())
        except (InputError, OSError) as error:  # damage late in a manifest is then reported early
            total.set_exception(error)

    progress = Progress()
    for count, result in enumerate(results, 1):
        yield result
        if count == 1:
            threading.Thread(target=count_rows, daemon=True).start()
        progress.report_count(count, total.result() if total.done() else None)

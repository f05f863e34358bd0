"""`pylbv identify`."""

import csv
import json
import logging
import signal
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Literal

import pylbv
from pylbv.base.options import option, reads
from pylbv.base.progress import clear_progress_bar, wrap_in_progress_bar
from pylbv.errors import InputError, escape_control_characters
from pylbv.recogniser.options import ModelAndVadOptions, RequestOptions, split_model_argument

if TYPE_CHECKING:
    from pylbv.recogniser.identification.decisions import Identification

log = logging.getLogger(__name__)

_JSON_END = "\n]\n"


@dataclass(frozen=True, kw_only=True)
class Identify:
    """Tell which language is spoken in each recording.

    Name a model.h5 first, or leave it out for the built-in model of over a hundred languages.
    An unreadable recording is reported and the rest are still done; the exit status is then 1.

    Example: pylbv identify talk.m4a
             pylbv identify exp/model.h5 calls/ data/test --languages "czech polish slovak"
             arecord -r 16000 -f S16_LE | pylbv identify - --every 2
             pylbv identify - --raw-format mulaw:8000 --languages "en es" --max-error 0.02 < call.ul
    """

    input: tuple[str, ...] = reads(
        "[MODEL], then audio or video files, directories, manifests, data directories, or - for standard input"
    )
    format: Literal["table", "tsv", "json", "jsonl"] = option("table", "tsv has log-likelihoods, as scores.tsv does")
    top: int = option(3, "languages to show in the table", at_least=1)
    every: float | None = option(None, "follow one live input, and answer anew after this many seconds", at_least=0.25)
    max_error: float | None = option(
        None, "follow one live input, and stop once the answer is reliable at this error rate, such as 0.02"
    )
    request: RequestOptions
    model: ModelAndVadOptions

    @property
    def is_live(self) -> bool:
        return self.every is not None or self.max_error is not None

    def run(self) -> int:
        path, inputs = split_model_argument(self.input, required="audio")
        if self.is_live and self.format == "tsv":
            raise InputError(
                "--every and --max-error follow a single recording as a table, JSON or JSONL; choose another --format"
            )
        recogniser = pylbv.load(path, **asdict(self.model))
        pending = recogniser.identify_each(
            dict.fromkeys(inputs),
            detect_mixed=self.format != "tsv",
            every=self.every,
            max_error=self.max_error,
            **self.request.to_keywords(),
        )
        names = [utterance.name for utterance in pending.utterances]
        errors: list[str] = []
        results = _flush_each(pending if self.is_live else wrap_in_progress_bar(pending, len(names)), errors)
        with _exit_on_interrupt(last_text=_JSON_END if self.format == "json" else ""):
            if self.format == "table":
                languages = {label: recogniser.model.get_language_name(label) for label in pending.languages}
                self._print_table(results, names, languages)
            elif self.format == "tsv":
                _print_tsv(results)
            else:
                _print_json(results, as_lines=self.format == "jsonl")
        for message in errors:
            log.error("%s", message)
        return 1 if errors else 0

    def _print_table(self, results: Iterable[Identification], names: list[str], languages: Mapping[str, str]) -> None:
        """Print a row for each of `results`, in columns that fit the utterances' `names` and the named `languages`."""
        from pylbv.recogniser.identification.decisions import format_probability, format_ranking

        display_names = {label: name if name == label else f"{name} ({label})" for label, name in languages.items()}
        name_width = max(len("Utterance"), *(len(f"{name}-ch0") for name in names)) + 8 * self.is_live
        width = max(map(len, ["none of these", *display_names.values()]))
        line = f"{{:{name_width}}}  {{:{width}}}  {{:11}}  {{}}"
        heading = line.format("Utterance", "Language", "Probability", "Runners-up" if self.top > 1 else "")
        for index, result in enumerate(results):
            if not index:
                print(heading.rstrip())
            probability, details = "", []
            if result.shares:
                details.append(f"of the speech: {format_ranking(result.shares, languages)}")
            elif result.none_of_these or result.answer == "undecided":
                details.append(f"nearest: {result.language_name}")
            elif result.probability:
                probability = format_probability(result.probability)
                details.append(format_ranking(dict(list(result.probabilities.items())[1 : self.top]), languages))
            elif result.answer == "no speech" and not (self.is_live or self.model.vad):
                details.append("--vad none scores all the audio")
            if result.branch_probability:
                details.append(f"branch {result.branch} {format_probability(result.branch_probability)}")
            if result.track is not None:
                tag = f", tagged {result.track_language}" if result.track_language else ""
                details.append(f"track {result.track}{tag}")
            name = f"{result.name} {result.seconds:.1f} s" if self.is_live else result.name
            answer = display_names.get(result.answer, result.answer)
            row = line.format(name, answer, probability, "; ".join(filter(None, details)))
            print(escape_control_characters(row.rstrip()))


def _flush_each(utterances: Iterable[list[Identification]], errors: list[str]) -> Iterator[Identification]:
    """Yield the results of `utterances`, flushing stdout after each one, and append their messages to `errors`."""
    for results in utterances:
        if sys.stdout.isatty():
            clear_progress_bar()
        yield from results
        errors += [f"{result.name}: {result.error}" for result in results if result.error]
        sys.stdout.flush()


@contextmanager
def _exit_on_interrupt(last_text: str) -> Iterator[None]:
    """Print `last_text` and exit on Ctrl-C, since Python would wait for threads that read a blocked pipe."""

    def exit_now(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        with suppress(OSError, RuntimeError):  # stdout is closed, or blocked in a write
            print(last_text, end="", flush=True)
        signal.raise_signal(signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, exit_now if handler is signal.default_int_handler else handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _print_json(results: Iterable[Identification], as_lines: bool) -> None:
    """Print `results` as a JSON list that is closed however the run ends or, `as_lines`, one on each line."""
    entries = ({"answer": result.answer} | vars(result) for result in results)
    if as_lines:
        for entry in entries:
            print(json.dumps(entry))
        return
    sys.stdout.write("[")
    try:
        for index, entry in enumerate(entries):
            sys.stdout.write((",\n" if index else "\n") + textwrap.indent(json.dumps(entry, indent=1), " "))
    finally:
        sys.stdout.write(_JSON_END)


def _print_tsv(results: Iterable[Identification]) -> None:
    """Print the log-likelihoods of `results` in the form of the recipe's scores.tsv."""
    import numpy as np

    from pylbv.data.readers.scores import ScoreTable

    writer = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    for index, result in enumerate(results):
        scores = result.log_likelihoods
        header, row = ScoreTable([result.name], list(scores), np.array([list(scores.values())])).format_rows()
        writer.writerows([row] if index else [header, row])

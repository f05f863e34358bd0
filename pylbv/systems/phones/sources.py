"""N-gram counts from the output of an external phone decoder."""

import gzip
import logging
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from pylbv.audio.source import UnusableAudioError
from pylbv.base.progress import track_progress
from pylbv.base.shards import Shard
from pylbv.base.specifiers import parse_rspecifier
from pylbv.base.tables import decode_text, read_keys, read_numbered_lines, read_table
from pylbv.data.readers.scores import to_rspecifier
from pylbv.errors import InputError, format_truncated_list
from pylbv.kaldi.archives import Archive
from pylbv.kaldi.pipes import open_file, open_input
from pylbv.systems.phones.arcs import build_markov_chain
from pylbv.systems.phones.counts import count_string_ngrams, create_empty_counts
from pylbv.systems.phones.htk import parse_htk_lattice, parse_htk_parameters
from pylbv.systems.phones.lattice import compute_expected_counts
from pylbv.systems.phones.loop import count_phone_loop_ngrams
from pylbv.systems.phones.options import CountingOptions, PhoneOptions
from pylbv.systems.phones.pauses import PAUSE, dilate_speech_mask, map_pause_symbols

log = logging.getLogger(__name__)

_MAX_PHONES, _MAX_STATES = 500, 5
_MIN_PHONE_FRAMES = 3  # of a phone that has one column

type DecoderOutput = Mapping[str, Callable[[], np.ndarray]]  # for each utterance, a function that counts its n-grams


def iterate_count_tasks(
    input_format: str, source: str, utterance_list: Path, options: PhoneOptions, shard: Shard
) -> Iterator[tuple[str, Callable[[], np.ndarray]]]:
    """Yield each id in `shard` of the file `utterance_list`, with a function that computes its n-gram count matrix.

    `source` names a decoder's output in `input_format`. The function raises UnusableAudioError if that lacks
    the utterance.
    """
    output, requested = _OPENER_BY_FORMAT[input_format](source, options), read_keys(utterance_list)
    missing = [utterance for utterance in requested if utterance not in output]
    examples = format_truncated_list(missing, 3)
    if missing and len(missing) == len(requested):
        raise InputError(
            f"{source} has none of the utterances of {utterance_list}, such as {examples}; "
            f"it has {format_truncated_list(output, 3) or 'none'}. Use one set of ids"
        )
    if missing and shard.number == 1:
        log.warning("%s has nothing for %d of %d utterances: %s", source, len(missing), len(requested), examples)
    empty = []

    def count_ngrams(utterance: str) -> np.ndarray:
        if utterance not in output:
            raise UnusableAudioError(f"it is not in {source}; add it there under this id")
        try:
            matrix = output[utterance]()
        except InputError as error:
            raise InputError(f"{source}: {utterance}: {error}") from None
        if not len(matrix):
            empty.append(utterance)
        return matrix

    for utterance in track_progress(shard.select_items(requested)):
        yield utterance, partial(count_ngrams, utterance)
    if empty:
        log.warning("%s has no phones for %d utterances: %s", source, len(empty), format_truncated_list(empty, 3))


def _open_phone_strings(source: str, options: PhoneOptions) -> DecoderOutput:
    """Read `source` as Kaldi text: an utterance id and its phones on each line."""
    strings: dict[str, str] = {}
    for location, (utterance, *phones) in _read_split_lines(source):
        if strings.setdefault(utterance, " ".join(phones)) != " ".join(phones):
            raise InputError(f"{location}: '{utterance}' has other phones on an earlier line; keep one line")
    return {utterance: partial(_count_phone_string, text, options.counting) for utterance, text in strings.items()}


def _open_ctm(source: str, options: PhoneOptions) -> DecoderOutput:
    """Read `source` as CTM, with each utterance's phones ordered by start time."""
    timed_phones: dict[str, set[tuple[float, float, str]]] = {}
    channels: dict[str, str] = {}
    for location, words in _read_split_lines(source):
        if words[0].startswith(";;"):
            continue
        try:
            utterance, channel, start, duration, phone, *_ = words
            if not math.isfinite(float(start) + float(duration)):
                raise ValueError
        except ValueError:
            raise InputError(f"{location}: not CTM; write 'utterance channel start duration phone'") from None
        if channels.setdefault(utterance, channel) != channel:
            raise InputError(f"{location}: '{utterance}' has a second channel; give each its own utterance id")
        timed_phones.setdefault(utterance, set()).add((float(start), float(duration), phone))
    strings = {utterance: " ".join(phone for *_, phone in sorted(rows)) for utterance, rows in timed_phones.items()}
    return {utterance: partial(_count_phone_string, text, options.counting) for utterance, text in strings.items()}


def _open_htk_lattices(source: str, options: PhoneOptions) -> DecoderOutput:
    """Open `source`, a directory or table of HTK lattice files."""
    counting = options.counting

    def count_ngrams(path: Path) -> np.ndarray:
        text = decode_text(_read_decompressed(path), path)
        arcs, symbols = parse_htk_lattice(text, counting.phone_acoustic_scale, counting.pause_phones)
        chain = build_markov_chain(arcs)
        return compute_expected_counts(chain, symbols, counting.ngram_order, counting.ngram_least_count)

    return {utterance: partial(count_ngrams, path) for utterance, path in _find_utterance_files(source).items()}


def _open_posterior_archive(source: str, options: PhoneOptions) -> DecoderOutput:
    """Open `source`, a Kaldi archive of frame posteriors."""
    archive, phones = Archive(to_rspecifier(source) or f"ark:{source}"), _read_phone_list(options.phone_list)

    def count_ngrams(utterance: str) -> np.ndarray:
        return _count_posterior_ngrams(archive[utterance], phones, options.counting)

    return {utterance: partial(count_ngrams, utterance) for utterance in archive}


def _open_htk_posteriors(source: str, options: PhoneOptions) -> DecoderOutput:
    """Open `source`, a directory or table of HTK parameter files of frame posteriors."""
    files, phones = _find_utterance_files(source), _read_phone_list(options.phone_list)

    def count_ngrams(path: Path) -> np.ndarray:
        return _count_posterior_ngrams(parse_htk_parameters(_read_decompressed(path)), phones, options.counting)

    return {utterance: partial(count_ngrams, path) for utterance, path in files.items()}


_OPENER_BY_FORMAT = {
    "text": _open_phone_strings,
    "ctm": _open_ctm,
    "htk-lattices": _open_htk_lattices,
    "posteriors": _open_posterior_archive,
    "htk-posteriors": _open_htk_posteriors,
}


def _read_phone_list(path: Path | None) -> list[str]:
    """Read the phones in `path`, if it is given: one per line or, as in Kaldi's phones.txt, each with its index."""
    if not path:
        return []
    rows = [line.split() for _, line in read_numbered_lines(path)]
    if all(len(row) == 2 and row[1].isdecimal() for row in rows):
        rows = [row[:1] for row in sorted(rows, key=lambda row: int(row[1]))]
    phones = [row[0] for row in rows]
    if not rows or any(len(row) > 1 for row in rows) or len(set(phones)) < len(phones):
        raise InputError(f"{path} is not a list of phones; write each once, on a line of its own")
    return phones


def _count_phone_string(text: str, options: CountingOptions) -> np.ndarray:
    """Return the count matrix of the phones in `text`, with each run of pauses as one. A lone pause gives no rows."""
    runs = groupby(map_pause_symbols(text.split(), options.pause_phones))
    symbols = [symbol for phone, run in runs for symbol in ([PAUSE] if phone == PAUSE else run)]
    return count_string_ngrams([] if symbols == [PAUSE] else symbols, options.ngram_order)


def _read_split_lines(source: str) -> Iterator[tuple[str, list[str]]]:
    """Return the location and words of each non-empty line of `source`: a file, or `ark:COMMAND |`."""
    is_rspecifier = source.startswith(("ark:", "ark,"))
    with open_input(parse_rspecifier(source).name) if is_rspecifier else open_file(source) as stream:
        text = decode_text(_decompress_if_gzip(stream.read(), source), source)
    return ((f"{source}:{number}", words) for number, words in enumerate(map(str.split, text.split("\n")), 1) if words)


def _find_utterance_files(source: str) -> dict[str, Path]:
    """Return each utterance's path, from `source`: a directory of files named by utterance, or a table of paths."""
    if not Path(source).is_dir():
        return {utterance: Path(file) for utterance, file in read_table(Path(source.removeprefix("scp:"))).items()}
    files: dict[str, Path] = {}
    for file in sorted(Path(source).rglob("[!.]*")):
        if not file.is_file():
            continue
        other = files.setdefault(Path(file.name.removesuffix(".gz")).stem, file)
        if other != file:
            raise InputError(
                f"{other} and {file} name one utterance; keep one, or give a table of utterances and files"
            )
    return files


def _read_decompressed(path: Path) -> bytes:
    """Return the bytes of the file at `path`, decompressed if it is gzipped."""
    with open_file(path) as stream:
        return _decompress_if_gzip(stream.read(), str(path))


def _decompress_if_gzip(data: bytes, file_name: str) -> bytes:
    """Return `data`, decompressed if `file_name` ends in .gz and it has gzip's magic number."""
    try:
        return gzip.decompress(data) if file_name.endswith(".gz") and data.startswith(b"\x1f\x8b") else data
    except OSError, EOFError, zlib.error:
        raise InputError(f"{file_name} is a damaged gzip file; copy it again") from None


def _count_posterior_ngrams(matrix: np.ndarray, phones: list[str], options: CountingOptions) -> np.ndarray:
    """Return the expected n-gram counts for a `matrix` of frame posteriors, with long pauses shortened.

    If `phones` is empty, each column is a phone. Otherwise each phone's states are adjacent columns.
    """
    if not matrix.size:
        return create_empty_counts()
    probabilities = _to_probabilities(np.atleast_2d(matrix).astype(np.float32))
    column_count = probabilities.shape[1]
    phones = phones or [f"{column} of {column_count}" for column in range(column_count)]
    if len(phones) > _MAX_PHONES:
        raise InputError(f"{len(phones)} phones are more than {_MAX_PHONES}; add up the posteriors of each phone")
    state_count, extra_columns = divmod(column_count, len(phones))
    # BUT's networks have one unnamed phone, last.
    if not 1 <= state_count <= _MAX_STATES or extra_columns not in (0, state_count):
        raise InputError(
            f"{column_count} columns do not fit the {len(phones)} phones of --phone-list; give the matching list"
        )
    posteriors = probabilities[:, : column_count - extra_columns].reshape(len(probabilities), len(phones), state_count)
    is_pause = np.array([phone in options.pause_phones for phone in phones])
    posteriors = posteriors[dilate_speech_mask(posteriors[:, is_pause].sum(axis=(1, 2)) < 0.5)]
    if state_count == 1:
        posteriors = posteriors.repeat(_MIN_PHONE_FRAMES, axis=2)
    return count_phone_loop_ngrams(posteriors, phones, options)


def _to_probabilities(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` as probabilities. It holds p, ln p, or sqrt(-2 ln p), which BUT's decoder writes for HTK."""
    with np.errstate(over="ignore", invalid="ignore"):
        for restore in (lambda x: x, np.exp, lambda x: np.exp(-(x**2) / 2)):
            restored = restore(matrix)
            if restored.min() > -0.01 and np.abs(restored.sum(axis=1) - 1).max() < 0.1:
                return restored
    raise InputError("its rows do not add up to 1; give probabilities or their natural logarithms, one frame per row")

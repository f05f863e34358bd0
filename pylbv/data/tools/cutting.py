"""Cut utterances into fixed-length segments, as in NIST's 30, 10 and 3 s conditions."""

import logging
from collections import defaultdict
from collections.abc import Collection
from itertools import groupby

from pylbv.audio.recording import Recording
from pylbv.audio.source import END_OF_RECORDING, Segment, UnusableAudioError
from pylbv.data.experiment.checks import raise_problems, report_unreadable
from pylbv.data.readers.directory import DataDirectory
from pylbv.data.tools.bundle import Bundle, is_by_recording
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)


def cut_utterances(
    directory: DataDirectory, durations: Collection[int], max_segments: int | None, max_bad_fraction: float
) -> Bundle:
    """Cut each utterance of `directory`, from its start, into consecutive segments of each of `durations` seconds.

    `max_segments` limits the segments per utterance and duration. Up to `max_bad_fraction` of the utterances may be
    unreadable.
    """
    if directory.features:
        raise InputError(f"{directory.path} has no wav.scp; only audio can be cut")
    if not durations:
        raise InputError('--durations is empty; give one or more, as in --durations "30 10 3"')
    input_tables = Bundle.from_directory(directory).tables
    tables: dict[str, dict[str, str]] = defaultdict(dict)
    too_short = []
    for utterance, extent in _resolve_extents(directory, max_bad_fraction).items():
        length = extent.end - extent.start + 1e-6  # in seconds, allowing for rounding
        if length < min(durations):
            too_short.append(utterance)
        for seconds in durations:
            for index in range(int(length / seconds))[:max_segments]:
                segment_id, start = f"{utterance}-{seconds}s-{index + 1:04d}", extent.start + index * seconds
                segment = extent._replace(start=round(start, 6), end=round(start + seconds, 6))
                tables["segments"][segment_id], tables[f"{seconds}sec"][segment_id] = str(segment), ""
                tables["utt2spk"][segment_id] = directory.utt2spk[utterance]
                if utterance in directory.utt2lang:
                    tables["utt2lang"][segment_id] = directory.utt2lang[utterance]
    if not tables:
        raise InputError(f"{directory.path}: all utterances are under {min(durations)} s; give shorter --durations")
    if too_short:
        log.warning("skipped utterances shorter than %d s: %s", min(durations), format_truncated_list(too_short))
    unchanged = {name: table for name, table in input_tables.items() if is_by_recording(name) or name == "spk2gender"}
    return Bundle(unchanged | tables).select_utterances(tables["segments"])


def _resolve_extents(directory: DataDirectory, max_bad_fraction: float) -> dict[str, Segment]:
    """Return each readable utterance's segment with its actual end time. A pipe is run only if no end time is given."""
    extents, errors = {}, {}
    sorted_utterances = sorted(directory.utterances, key=directory.get_recording_id)
    for recording_id, utterances in groupby(sorted_utterances, directory.get_recording_id):
        with Recording(directory.recordings[recording_id]) as recording:
            for utterance in utterances:
                extent = directory.segments.get(utterance)
                try:
                    if extent is None:
                        extent = Segment(recording_id, 0.0, recording.duration)
                    elif extent.end == END_OF_RECORDING or not recording.source.is_pipe:
                        extent = extent._replace(end=extent.resolve_end(recording.duration, recording.channels))
                    extents[utterance] = extent
                except UnusableAudioError as error:
                    errors[utterance] = str(error)
    problems: list[str] = []
    report_unreadable(directory, errors, max_bad_fraction, problems)
    raise_problems(problems)
    return extents

"""Validate a single data directory, outside any experiment."""

from collections import deque
from dataclasses import replace
from pathlib import Path

from pylbv.audio.source import UnusableAudioError
from pylbv.data.experiment.checks import check_feature_dimensions, check_spelling, raise_problems
from pylbv.data.experiment.datasets import DataSet, load_set
from pylbv.data.experiment.options import DataOptions
from pylbv.data.readers.directory import DataDirectory

_SAMPLE_RATE = 8000  # arbitrary, since the samples are discarded


def validate_data_directory(path: Path, training: bool, decode: bool) -> DataSet:
    """Run stage 0's checks on the directory `path` and return its data set. Any unreadable utterance is an error.

    `training` requires a language for every utterance. `decode` decodes all audio instead of reading only headers.
    """
    problems: list[str] = []
    options = DataOptions(input_features=None if (path / "wav.scp").exists() else "raw")
    data_set = load_set("train" if training else "test", path, options, True, problems, {})
    check_spelling([data_set], (), problems)
    check_feature_dimensions([data_set], problems)
    errors = _find_decoding_errors(data_set.directory) if decode and data_set.directory.recordings else {}
    errors |= data_set.probe.errors
    problems += [f"{data_set.directory.get_location(key)}: '{key}': {errors[key]}" for key in sorted(errors)]
    raise_problems(problems)
    return replace(data_set, name=str(path))


def _find_decoding_errors(directory: DataDirectory) -> dict[str, str]:
    """Decode every utterance of `directory`, and return the error message of each that fails."""
    from pylbv.data.readers.utterances import list_directory_utterances, read_utterances

    errors = {}
    for utterance, blocks in read_utterances(list_directory_utterances(directory), _SAMPLE_RATE):
        try:
            deque(blocks, maxlen=0)
        except UnusableAudioError as error:
            errors[utterance] = str(error)
    return errors

"""Read the audio directories, manifests and data directories of `pylbv train`, and merge them into one training set."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pylbv.audio.source import Segment
from pylbv.base.specifiers import parse_location
from pylbv.base.tables import format_table
from pylbv.data.corpora import commonvoice
from pylbv.data.experiment.checks import raise_problems
from pylbv.data.experiment.datasets import describe_missing_labels
from pylbv.data.experiment.probing import make_paths_absolute, read_stated_durations
from pylbv.data.languages.names import find_standard_name
from pylbv.data.readers.directory import DataDirectory, read_data_directory, reject_pipes
from pylbv.data.readers.discovery import infer_labels, infer_speakers, to_token
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)


def read_sources(paths: Sequence[Path], allow_pipes: bool) -> list[DataDirectory]:
    """Read each of `paths` once, in sorted order. All must have audio, or all features; pipes need `allow_pipes`."""
    problems: list[str] = []
    paths_by_real_path = {path.resolve(): path for path in paths}
    sources = []
    for real_path in sorted(paths_by_real_path):
        is_listed = (real_path / "wav.scp").exists() or (real_path / "feats.scp").exists()
        locales = [] if is_listed else commonvoice.read_locale_directories(real_path)
        sources += locales or [read_data_directory(paths_by_real_path[real_path], problems)]
    raise_problems(problems)
    if len(sources) > 1:
        sources = _label_by_directory_name(sources)
    if not allow_pipes:
        for source in sources:
            reject_pipes(source)
            _reject_piped_features(source)
    problems += filter(None, map(describe_missing_labels, sources))
    feature_sources = [str(source.path) for source in sources if source.features]
    if 0 < len(feature_sources) < len(sources):
        listed = format_truncated_list(feature_sources)
        problems.append(f"{listed}: features but no audio, unlike the rest; add a wav.scp, or leave it out")
    sources = [make_paths_absolute(source, problems) for source in sources]
    raise_problems(problems)
    return sources


def merge_sources(sources: Sequence[DataDirectory]) -> dict[str, str]:
    """Return the files of one data directory of all `sources`. Ids get a prefix, but equal speaker names are merged."""
    tables: dict[str, dict[str, object]] = defaultdict(dict)
    has_segments = any(source.segments for source in sources)
    for number, source in enumerate(sources, 1):
        prefix = f"{number}-{_get_source_name(source)}-"
        segments = source.segments or {key: Segment(key) for key in source.utterances if has_segments}
        source_tables: dict[str, Mapping[str, object]] = {
            "wav.scp": source.recordings,
            "feats.scp": source.features,
            "vad.scp": source.vad,
            "segments": {key: span._replace(recording=prefix + span.recording) for key, span in segments.items()},
            "utt2lang": source.utt2lang,
            "utt2spk": source.named_speakers,
            "utt2dur": read_stated_durations(source) if source.rows else {},
        }
        for name, table in source_tables.items():
            tables[name] |= {prefix + key: value for key, value in table.items()}
    return {name: format_table(table) for name, table in tables.items() if table}


def _find_language_directories(sources: Sequence[DataDirectory]) -> dict[Path, str]:
    """Return the language of each of `sources` that is the directory of one, as in `pylbv train audio/*`, by path."""
    scanned = [source for source in sources if source.is_scanned]
    candidates = [source for source in scanned if not any(map(find_standard_name, set(source.utt2lang.values())))]
    known_count = sum(bool(find_standard_name(_get_source_name(source))) for source in candidates)
    if 2 * known_count < len(candidates):  # most are not named after languages, so their subdirectories are the labels
        candidates = [source for source in candidates if not source.utt2lang]
    return infer_labels({source.path: [_get_source_name(source)] for source in candidates})[0]  # a split is no language


def _label_by_directory_name(sources: Sequence[DataDirectory]) -> list[DataDirectory]:
    """Label each of `sources` that is the directory of one language, and take its subdirectories as speakers."""
    languages = _find_language_directories(sources)
    if languages:
        log.info("Each of these directories is taken as one language: %s", format_truncated_list(map(str, languages)))
    directories = {
        (source.path, key): (languages[source.path], *Path(file.path).parts[len(source.path.parts) : -1])
        for source in sources
        if source.path in languages
        for key, file in source.recordings.items()
    }
    speakers = infer_speakers(directories)

    def label_source(source: DataDirectory) -> DataDirectory:
        utt2spk = {key: speakers[source.path, key] for key in source.utterances if (source.path, key) in speakers}
        return replace(source, utt2lang=dict.fromkeys(source.utterances, languages[source.path]), speakers=utt2spk)

    return [label_source(source) if source.path in languages else source for source in sources]


def _get_source_name(source: DataDirectory) -> str:
    return to_token(Path(os.path.abspath(source.path)).name)  # noqa: PTH100 (a link keeps its name)


def _reject_piped_features(source: DataDirectory) -> None:
    for table, lines in ("feats.scp", source.features), ("vad.scp", source.vad):
        for key, text in lines.items():
            if parse_location(text).is_pipe:
                raise InputError(
                    f"{source.get_location(key, table)}: {text!r} is a command, and was not run; "
                    "if you trust it, add --allow-pipes"
                )

"""Convert VoxLingua107 to data directories with disjoint videos. Durations come from file names; no audio is read."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from pylbv.data.corpora.options import VoxLinguaOptions
from pylbv.data.tools.bundle import Bundle, write_bundles
from pylbv.data.tools.selection import interleave_round_robin, shuffle_by_hash
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)

_CODE_PATTERN = re.compile("[a-z]{2,3}")
_CLIP_PATTERN = re.compile(r"([\w-]+)__U__S\d+---(\d+\.\d+)-(\d+\.\d+)\.\w+", re.ASCII)  # video, start and end (s)
_EXAMPLE_CLIP = "VIDEO__U__S12---0123.450-0130.000.wav"
_HELD_OUT_FRACTION = 0.1  # of a language's videos, for each of dev and test
_MAX_HELD_OUT_VIDEOS = 50  # per language, for each of dev and test
_MIN_VIDEOS = 3  # one for each subset

ClipDurations = Mapping[str, Mapping[str, float]]  # seconds, by video id and then by file name


def prepare_voxlingua107(corpus_directory: Path, output_directory: Path, options: VoxLinguaOptions) -> None:
    """Split the corpus in `corpus_directory` by video into train, dev and test under `output_directory`.

    The corpus's official development set, if present, is written as "verified".
    """
    root = corpus_directory.absolute()
    if not str(root).isprintable():
        raise InputError(f"{str(root)!r} cannot be written in wav.scp; rename it with printable characters")
    directories = _find_language_directories(root) | _find_language_directories(root / "train")
    if len(directories) < 2:
        raise InputError(
            f"{root} has fewer than two languages; give the directory that contains CODE/{_EXAMPLE_CLIP}, unzipped"
        )
    missing = sorted(set(options.languages) - directories.keys())
    if missing:
        raise InputError(
            f"--languages: {root} has no {format_truncated_list(missing)}; "
            f"its languages are: {format_truncated_list(directories, 200)}"
        )

    verified = {path: _read_clip_durations(path) for path in _find_language_directories(root / "dev").values()}
    used_videos = {video for durations in verified.values() for video in durations}  # some recur in the training data
    subsets: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    max_hours = {"train": options.hours, "dev": options.held_out_hours, "test": options.held_out_hours}
    for language in sorted(set(options.languages or directories)):
        durations = _read_clip_durations(directories[language])
        videos = shuffle_by_hash((video for video in durations if video not in used_videos), options.seed)
        duplicate_count = len(durations) - len(videos)
        if duplicate_count:
            log.info("%s: skipped %d videos that are in 'verified' or an earlier language", language, duplicate_count)
        if len(videos) < _MIN_VIDEOS:
            log.warning("%s is skipped: it has %d unused videos, and needs %d", language, len(videos), _MIN_VIDEOS)
            continue
        used_videos.update(videos)
        for subset, subset_videos in _split_videos(videos).items():
            clips = _sample_clips({video: durations[video] for video in subset_videos}, max_hours[subset], options.seed)
            _add_clips(subsets[subset], directories[language], clips)
    training_languages = set(subsets["train"]["utt2lang"].values())
    if len(training_languages) < 2:
        raise InputError(f"{root}: fewer than two usable languages; each needs {_MIN_VIDEOS} videos")
    for path, durations in verified.items():
        if path.name in training_languages and durations:
            _add_clips(subsets["verified"], path, _sample_clips(durations, None, options.seed))
    write_bundles({output_directory / subset: Bundle(tables) for subset, tables in subsets.items()})


def _find_language_directories(parent: Path) -> dict[str, Path]:
    """Return the subdirectories of `parent` that are named like language codes, by code."""
    paths = sorted(parent.iterdir()) if parent.is_dir() else []
    return {
        path.name: path for path in paths if _CODE_PATTERN.fullmatch(path.name) and path.name != "dev" and path.is_dir()
    }


def _read_clip_durations(directory: Path) -> ClipDurations:
    """Parse the video id and duration from each file name in `directory`, and warn of names that do not match."""
    durations: dict[str, dict[str, float]] = defaultdict(dict)
    unmatched = []
    for name in os.listdir(directory):  # noqa: PTH208, as a Path for each of 2.5 million files is slow
        match = _CLIP_PATTERN.fullmatch(name)
        if match:
            durations[match[1]][name] = float(match[3]) - float(match[2])
        elif not name.startswith("."):
            unmatched.append(name)
    if unmatched:
        log.warning(
            "%s: skipped %s, not named like %s", directory, format_truncated_list(sorted(unmatched), 3), _EXAMPLE_CLIP
        )
    return durations


def _split_videos(videos: list[str]) -> dict[str, list[str]]:
    """Partition one language's shuffled `videos` into test, dev and train."""
    count = min(max(int(_HELD_OUT_FRACTION * len(videos)), 1), _MAX_HELD_OUT_VIDEOS)
    return {"test": videos[:count], "dev": videos[count : 2 * count], "train": videos[2 * count :]}


def _sample_clips(durations: ClipDurations, max_hours: float | None, seed: int) -> Iterator[tuple[str, str]]:
    """Yield (video id, file name) round-robin over the videos of `durations` until `max_hours` is reached, or all.

    The order does not depend on `max_hours`, so a smaller sample is a subset of a larger one.
    """
    if max_hours is None:
        yield from ((video, clip) for video, clips in durations.items() for clip in clips)
        return
    remaining_seconds = 3600 * max_hours
    shuffled = {video: shuffle_by_hash(clips, seed) for video, clips in durations.items()}
    for video, clip in interleave_round_robin(shuffled):
        yield video, clip
        remaining_seconds -= durations[video][clip]
        if remaining_seconds <= 0:
            return


def _add_clips(tables: dict[str, dict[str, str]], language_directory: Path, clips: Iterator[tuple[str, str]]) -> None:
    """Add `clips`, each a (video id, file name) in `language_directory`, to `tables`, with the video as speaker."""
    path_prefix, language = str(language_directory), language_directory.name
    for video, clip in clips:
        utterance = f"yt-{clip.rpartition('.')[0]}"  # prefixed, as many video ids start with a dash
        tables["wav.scp"][utterance] = f"{path_prefix}/{clip}"
        tables["utt2lang"][utterance] = language
        tables["utt2spk"][utterance] = f"yt-{video}"

"""Find and name audio files that come without a wav.scp."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, filterfalse
from pathlib import Path
from typing import Any

from pylbv.audio.archives import is_shard_name
from pylbv.errors import escape_control_characters, format_truncated_list

log = logging.getLogger(__name__)

_AUDIO_NAME = re.compile(
    r".+\.(wave?|w64|rf64|bwf|flac|sph|nist|wv[12]?|shn|aif[fc]?|au|snd|caf|ape|tta|voc"
    r"|mp[23a]|mpga|og[gavx]|opus|spx|m4[abrv]|aac|e?ac3|dts|wma|weba|mka|ra|amr|awb|3ga|gsm|g722|g729|sln\d*|dss|qcp"
    r"|mp4|mov|mkv|webm|avi|3g[p2]|3gpp|wmv|asf|flv|f4v|mpe?g|m2?ts|ts|vob|mxf|rm|rmvb|(m?u|a)law|[ua]l|pcm[ua]?|vox|raw)",
    re.IGNORECASE | re.DOTALL,
)
_SPLIT = r"(train(ing)?|dev(elopment)?|val(id(ated|ation)?)?|test(ing)?|eval(uation)?)([\W_]*(set|split|data|\d+))?"
_NOT_LANGUAGE = re.compile(f"{_SPLIT}|data|audios?|clips", re.IGNORECASE)
_NOT_SPEAKER = re.compile(  # directories that group files by type, format or split
    r"([\W_]*((clip|audio|wave?|flac|mp3|sph|file|sound|sample|recording|segment|utterance|call|video|speaker)s?|speech"
    rf"|data|media|raw|clean|ogg|opus|m4a|(fe)?male|\d+k(hz)?|{_SPLIT}))+",
    re.IGNORECASE,
)


def is_audio_name(name: str) -> bool:
    """Return whether the file `name` has an audio or video suffix."""
    return bool(_AUDIO_NAME.fullmatch(name))


def find_split_directories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory`, or of its `data`, that are named as splits, such as train and test."""
    children = [*directory.glob("*/"), *directory.glob("data/*/")]
    return sorted(child for child in children if re.fullmatch(_SPLIT, child.name, re.IGNORECASE))


def find_audio_files(directory: Path, excluded: Container[Path] = ()) -> list[Path]:
    """Return the audio and video files under `directory`, and warn of other visible files that are not `excluded`."""
    files = [file for file in _walk_files(directory) if file not in excluded]
    skipped = Counter(file.suffix.lower() or "without a suffix" for file in files if not is_audio_name(file.name))
    if skipped:
        counts = format_truncated_list(
            f"{count} {escape_control_characters(suffix)}" for suffix, count in skipped.most_common()
        )
        message = "%s: skipped %d of %d files, not named as audio or video: %s"
        log.warning(message, directory, skipped.total(), len(files), counts)
    return [file for file in files if is_audio_name(file.name)]


def find_shards(directory: Path) -> list[Path]:
    """Return the Parquet and tar files under `directory`, sorted, or none if it has any audio file."""
    shards = []
    for file in _walk_files(directory):
        if is_audio_name(file.name):
            return []
        shards += [file] if is_shard_name(file.name) else []
    return sorted(shards)


def _walk_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the visible files under `directory`, following symbolic links unless they lead to one of `ancestors`."""
    resolved = directory.resolve()
    if resolved not in ancestors:
        for path in directory.iterdir():
            if not path.name.startswith("."):
                yield from _walk_files(path, (*ancestors, resolved)) if path.info.is_dir() else [path]


def infer_labels[Key](directories: Mapping[Key, Sequence[str]]) -> tuple[dict[Key, str], dict[Key, str]]:
    """Return the language and the speaker that each file's `directories` name, if any. A split is neither."""
    labelled = {key: list(dropwhile(_NOT_LANGUAGE.fullmatch, names)) for key, names in directories.items()}
    labelled = {key: names for key, names in labelled.items() if names}
    return {key: to_token(names[0]) for key, names in labelled.items()}, infer_speakers(labelled)


def infer_speakers[Key](directories: Mapping[Key, Sequence[str]]) -> dict[Key, str]:
    """Return the first of each file's `directories`, after that of its language, that may name a speaker.

    One name under two languages is one speaker: that keeps a bilingual speaker in one fold, and is harmless otherwise.
    """
    candidates = {key: list(filterfalse(_NOT_SPEAKER.fullmatch, names[1:])) for key, names in directories.items()}
    if len({names[0] for names in directories.values()}) > 1:  # a name that all files of all languages have is layout
        while all(candidates.values()) and len({names[0] for names in candidates.values()}) == 1:
            candidates = {key: names[1:] for key, names in candidates.items()}
    return {key: to_token(names[0]) for key, names in candidates.items() if names}


def to_token(name: str) -> str:
    """Return `name` as a token for a Kaldi table, with underscores for whitespace and unprintable characters."""
    if not name.isprintable():
        name = "".join(character if character.isprintable() else " " for character in name)
    return "_".join(name.split()) or "_"


def assign_unique_ids[Key](
    names: Mapping[Key, str], sort_key: Callable[[Key], Any] = str, reserved: Iterable[str] = ()
) -> dict[Key, str]:
    """Return a distinct token outside `reserved` for each of `names`. Repeats get -2, -3... in `sort_key` order."""
    ids = {key: to_token(name) for key, name in names.items()}
    counts = Counter(reserved)
    taken = {*counts, *ids.values()}
    for key in sorted(ids, key=sort_key) if len(taken) < len(counts) + len(ids) else ():
        token = ids[key]
        counts[token] += 1
        if counts[token] > 1:
            while f"{token}-{counts[token]}" in taken:
                counts[token] += 1
            ids[key] = f"{token}-{counts[token]}"
    return ids

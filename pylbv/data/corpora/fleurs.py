"""Find the clips of a FLEURS download. FLEURS has no speaker ids, so its metadata tables are not read."""

import re
from pathlib import Path

from pylbv.data.grouping.folds import sample_evenly
from pylbv.data.readers.discovery import find_audio_files
from pylbv.errors import InputError

_LOCALE_PATTERN = re.compile(r"([a-z]{2,3}(?:_han[st])?_(?:[a-z]{2}|419))(?:_\d+)?")  # de_de, es_419, cmn_hans_cn


def find_clips_by_locale(corpus_directory: Path, max_clips: int) -> dict[str, list[Path]]:
    """Return up to `max_clips` evenly spaced clips of each locale under `corpus_directory`.

    A clip is LOCALE/audio/SPLIT/*.wav or LOCALE_NUMBER.ogg, at any depth.
    """
    root, locales = corpus_directory.absolute(), {}
    for clip in find_audio_files(root):
        for match in filter(None, map(_LOCALE_PATTERN.fullmatch, clip.relative_to(root).with_suffix("").parts)):
            locales[clip] = match[1]  # the last one decides
    if not locales:
        raise InputError(
            f"{corpus_directory} has no audio under a FLEURS locale such as de_de; give the directory that contains "
            "the locales, and unpack their audio/*.tar.gz"
        )
    selected: dict[str, list[Path]] = {}
    for clip in sample_evenly(locales, max_clips):
        selected.setdefault(locales[clip], []).append(clip)
    return selected

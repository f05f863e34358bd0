"""From Common Voice downloads to data directories that share no speaker.

Scripted speech has LOCALE/validated.tsv beside clips/, and spontaneous speech ANY/ss-corpus-LOCALE.tsv beside audios/.
"""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pylbv.base.delimited import find_column, open_table
from pylbv.data.readers.directory import DataDirectory, from_files
from pylbv.data.readers.discovery import to_token
from pylbv.data.tools.bundle import Bundle, write_bundles
from pylbv.data.tools.selection import hold_out_speakers, interleave_round_robin
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)

LAYOUT = "LOCALE/validated.tsv or sps-corpus-*/ss-corpus-LOCALE.tsv"
_SCRIPTED, _SPONTANEOUS = "validated.tsv", "ss-corpus-"
_HELD_OUT_FRACTION = 0.2  # for each of dev and test
_MIN_SPEAKERS = 3  # one for each set


def prepare_common_voice(corpus: Path, output_directory: Path, locales: Sequence[str], max_clips: int) -> None:
    """Write train, dev and test under `output_directory`, with each of `locales` of `corpus` as a language."""
    present = find_tables_by_locale(corpus)
    missing = sorted(set(locales) - set(present))
    if missing:
        raise InputError(
            f"{corpus} has no table for {format_truncated_list(missing)}; "
            f"its locales are: {format_truncated_list(present, 200)}"
        )
    tables: dict[str, dict[str, str]] = {"wav.scp": {}, "utt2lang": {}, "utt2spk": {}}
    for locale in sorted(set(locales or present)):
        clips = select_clips(present[locale], max_clips)
        if len(set(clips.values())) < _MIN_SPEAKERS:
            log.warning("%s is left out: a split by speaker needs clips of %d speakers", locale, _MIN_SPEAKERS)
            continue
        for clip, speaker in clips.items():
            for table, value in zip(tables.values(), (str(clip), to_token(locale), speaker), strict=True):
                table[f"{speaker}-{to_token(locale)}-{clip.stem}"] = value
    if len(set(tables["utt2lang"].values())) < 2:
        raise InputError(f"{corpus}: fewer than two usable locales; name the directory that holds {LAYOUT}")

    rest, test = hold_out_speakers(Bundle(tables), _HELD_OUT_FRACTION, seed=0)
    train, dev = hold_out_speakers(rest, _HELD_OUT_FRACTION / (1 - _HELD_OUT_FRACTION), seed=0)
    write_bundles({output_directory / "test": test, output_directory / "dev": dev, output_directory / "train": train})


def find_tables_by_locale(corpus: Path) -> dict[str, list[Path]]:
    """Return the clip tables in `corpus` and in its subdirectories, by locale."""
    tables = defaultdict(list)
    for prefix in "", "*/":
        for table in sorted(corpus.absolute().glob(prefix + _SCRIPTED)):
            tables[table.parent.name].append(table)
        for table in sorted(corpus.absolute().glob(f"{prefix}{_SPONTANEOUS}*.tsv")):
            tables[table.stem.removeprefix(_SPONTANEOUS)].append(table)
    return dict(sorted(tables.items()))


def read_locale_directories(corpus: Path) -> list[DataDirectory]:
    """Return all listed clips of each locale of `corpus`, or an empty list if it is not a Common Voice download."""
    directories, used = [], set[Path]()
    for locale, listed in find_tables_by_locale(corpus).items():
        tables = [table for table in listed if _get_audio_directory(table).is_dir()]
        if tables:
            clips = select_clips(tables, None)
            files = from_files(clips).recordings
            labels = dict.fromkeys(files, to_token(locale))
            speakers = {key: clips[Path(file.path)] for key, file in files.items()}
            directories.append(DataDirectory(tables[0].parent, files, utt2lang=labels, speakers=speakers))
            used.update(path for table in tables for path in (table.parent, _get_audio_directory(table)))
    others = [path.name for path in sorted(set(corpus.absolute().glob("[!.]*/")) - used)]
    if used and others:
        log.warning(
            "%s is read as Common Voice, so directories without a table and its clips are skipped: %s; "
            "to use one, name it too",
            *(corpus, format_truncated_list(others)),
        )
    return directories


def select_clips(tables: Sequence[Path], max_clips: int | None) -> dict[Path, str]:
    """Return up to `max_clips` clips of `tables` with their speakers, round-robin because a few speakers dominate."""
    directories: dict[str, Path] = {}  # by file name, since two releases list many of the same clips
    by_client = defaultdict(set)
    for table in tables:
        directory = _get_audio_directory(table)
        for client, name in _read_clip_rows(table):
            if directories.setdefault(name, directory) is directory:
                by_client[client].add(name)
    speakers = {hashlib.sha256(client.encode()).hexdigest()[:12]: names for client, names in by_client.items()}
    clips, missing = dict[Path, str](), []
    for speaker, name in interleave_round_robin({speaker: sorted(speakers[speaker]) for speaker in sorted(speakers)}):
        if len(clips) == max_clips:
            break
        if (directories[name] / name).is_file():
            clips[directories[name] / name] = speaker
        else:
            missing.append(name)
    if missing:
        examples = format_truncated_list(missing, 3)
        log.warning("%s lacks %d listed clips: %s", directories[missing[0]], len(missing), examples)
    return clips


def _get_audio_directory(table: Path) -> Path:
    return table.with_name("clips" if table.name == _SCRIPTED else "audios")


def _read_clip_rows(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the client id and the file name of each row of the table `path`."""
    rows, _ = open_table(path, ["client_id"], has_header=True)
    header = next((row.cells for row in rows), [])
    client_column, clip_column = find_column(header, ["client_id"]), find_column(header, ["path", "audio_file"])
    if client_column is None or clip_column is None:
        raise InputError(f"{path}: the header needs client_id, and path or audio_file; restore it")
    for line, cells, error in rows:
        client, name = (cells[column] if column < len(cells) else "" for column in (client_column, clip_column))
        if error or not (client and re.fullmatch(r"[\w.-]+", name)):
            raise InputError(f"{path}:{line}: {error or 'expected a speaker and a file name; correct the line'}")
        yield client, name if "." in name else f"{name}.mp3"  # early releases omit the suffix

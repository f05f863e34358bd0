"""Write a data directory for each corpus of the built-in model, labelled with ISO 639-3 codes."""

import csv
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import langcodes

from pylbv.base.installation import ROOT
from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable
from pylbv.base.tables import read_numbered_lines, split_key
from pylbv.data.corpora import commonvoice, fleurs
from pylbv.data.corpora.voices import LANGUAGES
from pylbv.data.readers.discovery import find_audio_files, to_token
from pylbv.data.tools.bundle import UtteranceEntry, write_data_dir
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger("pylbv.world")

_MIN_CLIPS_PER_LANGUAGE = 10
_SYNTHETIC_CLIPS = 4  # for each language
# These tags name a written language or a macrolanguage, or are obsolete.
_SPOKEN_CODES = {"zh": "cmn", "zh-cn": "cmn", "zh-tw": "cmn", "zh-hk": "yue", "no": "nob", "tl": "fil", "jw": "jav"}


class Clip(NamedTuple):
    directory: str  # SET/CORPUS
    path: Path
    language: str
    speaker: str


def convert_to_iso_639_3(locale: str) -> str:
    """Return the three-letter code of the language spoken in `locale`, such as swe for sv-SE."""
    tag = locale.lower().replace("_", "-")
    try:
        return _SPOKEN_CODES.get(tag) or langcodes.Language.get(tag.partition("-")[0], normalize=False).to_alpha3()
    except LookupError, ValueError:
        raise InputError(f"locale '{locale}' starts with no language code; rename it, as in de or pt-BR") from None


def list_main_clips(common_voice_root: Path, fleurs_root: Path, max_clips: int) -> Iterator[Clip]:
    """Yield up to `max_clips` for each locale under `common_voice_root` and under `fleurs_root`."""
    tables_by_locale = commonvoice.find_tables_by_locale(common_voice_root)
    if not tables_by_locale:
        raise InputError(
            f"{common_voice_root} has no Common Voice clips; give the directory that contains {commonvoice.LAYOUT}"
        )
    for locale, tables in tables_by_locale.items():
        for path, speaker in commonvoice.select_clips(tables, max_clips).items():
            yield Clip("train/commonvoice", path, convert_to_iso_639_3(locale), speaker)
    for locale, paths in fleurs.find_clips_by_locale(fleurs_root, max_clips).items():
        for index, path in enumerate(paths):
            yield Clip("train/fleurs", path, convert_to_iso_639_3(locale), f"{locale}-{index:05}")


def list_source_clips(sources_root: Path) -> Iterator[Clip]:
    """Yield evenly spaced clips for each row of sources.tsv, whose corpora are under `sources_root`."""
    for row in csv.DictReader(Path(__file__).with_name("sources.tsv").read_text().splitlines(), delimiter="\t"):
        location = sources_root.absolute() / row["files"]
        if not location.exists():
            raise InputError(f"{location} does not exist; download it as egs/world/README.md describes")
        if location.is_dir():
            root, paths = location, find_audio_files(location)
        else:
            root = location.parents[1]
            paths = [root / split_key(line)[1] for _, line in read_numbered_lines(location)]
        paths_by_locale = defaultdict(list)
        for path in sorted(paths):
            match = re.search(row["pattern"], path.relative_to(root).as_posix())
            if match:
                paths_by_locale[match.groupdict().get("locale", row["language"])].append(path)
        for locale, paths in paths_by_locale.items():
            count, language = min(int(row["max_clips"]), len(paths)), convert_to_iso_639_3(locale)
            for index in range(count):
                path = paths[index * len(paths) // count]
                yield Clip(f"{row['set']}/{row['corpus']}", path, language, to_token(f"{locale}-{path.parent.name}"))


def list_synthetic_clips(clip_counts: Counter[str]) -> Iterator[Clip]:
    """Yield some of the demo's training clips, or the heads would take a synthetic voice for a sign of one language.

    A language needs far more real clips in `clip_counts`, so that they still set its centroid.
    """
    for name, language in LANGUAGES.items():
        code = convert_to_iso_639_3(language.voice)
        if clip_counts[code] >= 10 * _SYNTHETIC_CLIPS:
            for path in sorted((ROOT / "egs/lre11/demo/audio").glob(f"train-{name}-*"))[:_SYNTHETIC_CLIPS]:
                yield Clip("train/synthetic", path, code, name)


@executable
class PrepareWorld:
    """Write OUT_DIR/train/CORPUS, which train the heads, and OUT_DIR/test/CORPUS, which only measure.

    Example: python -m egs.world.prepare cv-corpus-6.1 fleurs exp/world/data
    """

    common_voice: Path = reads("the directory that contains LOCALE/validated.tsv and LOCALE/clips/")
    fleurs: Path = reads("the directory that contains LOCALE/audio/, unpacked")
    out_dir: Path = writes("the parent of the data directories", form="data")
    sources: Path | None = option(None, "the parent of the further corpora that sources.tsv lists")
    max_clips: int = option(60, "maximum clips per locale of Common Voice and of FLEURS", at_least=10)

    def run(self) -> None:
        clips = list(list_main_clips(self.common_voice, self.fleurs, self.max_clips))
        clip_counts = Counter(clip.language for clip in clips)
        excluded = sorted(language for language, count in clip_counts.items() if count < _MIN_CLIPS_PER_LANGUAGE)
        if excluded:
            log.warning("%s: skipped, with under %d clips", format_truncated_list(excluded), _MIN_CLIPS_PER_LANGUAGE)
        further_clips = [*list_source_clips(self.sources), *list_synthetic_clips(clip_counts)] if self.sources else []
        clips_by_directory: dict[str, dict[str, Clip]] = defaultdict(dict)
        for clip in [*clips, *further_clips]:
            if clip.language not in excluded:
                named = clips_by_directory[clip.directory]
                named[f"{clip.speaker}-{len(named):05}-{to_token(clip.path.stem)}"] = clip
        for directory, named in clips_by_directory.items():
            entries = [
                UtteranceEntry(name=name, speaker=clip.speaker, language=clip.language) for name, clip in named.items()
            ]
            write_data_dir(self.out_dir / directory, {name: clip.path for name, clip in named.items()}, entries)
        for path in sorted(set(self.out_dir.glob("*/*/")) - {self.out_dir / name for name in clips_by_directory}):
            log.warning("%s is not from these corpora, but the model will use it; delete it to omit it", path)

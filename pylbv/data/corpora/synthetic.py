"""Generate the synthetic corpus: plan its recordings, synthesise them, and write train, dev and test directories."""

import hashlib
import io
import logging
import re
import tomllib
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from tqdm import tqdm

from pylbv.base.files import replace_atomically
from pylbv.base.installation import ROOT
from pylbv.data.corpora import voices
from pylbv.data.corpora.options import SyntheticOptions
from pylbv.data.corpora.voices import LANGUAGES, SAMPLE_RATE, VARIANTS_BY_SUBSET
from pylbv.data.tools.bundle import UtteranceEntry, write_data_dir
from pylbv.errors import InputError

log = logging.getLogger(__name__)

_GRAMMAR_DIRECTORY = ROOT / "local" / "demo_texts"
_SLOT_PATTERN = re.compile(r"\{(\w+)\}")
_SUBSET_BY_HASH = ("train", "train", "dev", "test")  # training has half of all sentences
_TEST_SECONDS = 30
# Start times by duration, in seconds. As in NIST's sets, the short segments are cut from the long one.
_TEST_SEGMENT_STARTS = {30: [0], 10: [0, 10, 20], 3: [1, 7, 13, 19, 25]}
_TRAIN_SEGMENT_COUNT = 3
_ENCODINGS: dict[str, dict[str, Any]] = {
    "flac": {"format": "FLAC"},
    "wav": {"format": "WAV"},
    "opus": {"format": "OGG", "subtype": "OPUS", "compression_level": 0.991},  # 8.25 kbit/s
}


def generate_sentences(grammar_name: str, subset: str, rng: np.random.Generator) -> Iterator[str]:
    """Yield random sentences of the grammar `grammar_name` for `subset` (train, dev or test), without end.

    A sentence's hash determines its subset, so the subsets are disjoint for every corpus size and seed.
    """
    grammar = _read_grammar(grammar_name)
    while True:
        sentence = _sample_sentence(grammar, rng)
        if _SUBSET_BY_HASH[hashlib.sha256(sentence.encode()).digest()[0] % len(_SUBSET_BY_HASH)] == subset:
            yield sentence


@cache
def _read_grammar(name: str) -> dict[str, list[str]]:
    """Return the phrases for each slot of the grammar `name`. The slot "frames" holds the sentence templates."""
    return tomllib.loads((_GRAMMAR_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8"))


def _sample_sentence(grammar: dict[str, list[str]], rng: np.random.Generator) -> str:
    """Fill the slots of a random template of `grammar` with phrases sampled without replacement."""
    unused = {slot: list(phrases) for slot, phrases in grammar.items()}

    def pop_phrase(slot: str) -> str:
        return unused[slot].pop(rng.integers(len(unused[slot])))

    return _SLOT_PATTERN.sub(lambda match: pop_phrase(match[1]), pop_phrase("frames"))


@dataclass(frozen=True)
class SyntheticRecording:
    """The specification of one speaker's only recording."""

    subset: str
    language: str
    number: int
    variant: str  # espeak-ng's voice variant
    seconds: int

    @property
    def name(self) -> str:
        """The recording id, which is also the speaker id."""
        return f"{self.subset}-{self.language}-{self.number:04d}"

    def synthesise_samples(self, seed: int) -> np.ndarray:
        """Return the recording's telephone speech at `SAMPLE_RATE`, determined by `seed` and the recording id."""
        rng = _create_rng(seed, self.name)
        voice, grammar_name = LANGUAGES[self.language]
        speaker = voices.Speaker.sample_for_variant(self.variant, rng)
        speech = speaker.synthesise_speech(voice, generate_sentences(grammar_name, self.subset, rng), self.seconds)
        return voices.simulate_telephone_channel(speech, SAMPLE_RATE, rng)

    def build_entries(self) -> Iterator[UtteranceEntry]:
        """Yield the recording's utterances: equal parts for training, and otherwise 30, 10 and 3 s segments."""
        name, language = self.name, self.language
        if self.subset == "train":
            seconds = self.seconds / _TRAIN_SEGMENT_COUNT
            for index in range(_TRAIN_SEGMENT_COUNT):
                segment = f"{name} {index * seconds:.2f} {(index + 1) * seconds:.2f}"
                yield UtteranceEntry(f"{name}-{index + 1}", name, language, segment)
        else:
            for duration, starts in _TEST_SEGMENT_STARTS.items():
                for number, start in enumerate(starts, 1):
                    segment = f"{name} {start:.2f} {start + duration:.2f}"
                    yield UtteranceEntry(f"{name}-{duration:02d}s-{number}", name, language, segment, duration)


def plan_recordings(options: SyntheticOptions) -> list[SyntheticRecording]:
    """Return a recording's specification for each speaker that `options` requests, in all three subsets."""
    unknown = sorted(set(options.languages) - set(LANGUAGES))
    if unknown:
        raise InputError(f"--languages: cannot synthesise {', '.join(unknown)}; choose from {', '.join(LANGUAGES)}")
    sizes = {
        "train": (options.train_speakers, options.train_seconds),
        "dev": (options.dev_speakers, _TEST_SECONDS),
        "test": (options.test_speakers, _TEST_SECONDS),
    }
    recordings = []
    for subset, (speaker_count, seconds) in sizes.items():
        for language in sorted(set(options.languages or LANGUAGES)):
            variants = _create_rng(options.seed, f"{subset}-{language}").permutation(VARIANTS_BY_SUBSET[subset].split())
            recordings += [
                SyntheticRecording(subset, language, index + 1, str(variants[index % len(variants)]), seconds)
                for index in range(speaker_count)
            ]
    return recordings


def make_corpus(output_directory: Path, options: SyntheticOptions, thread_count: int) -> None:
    """Synthesise the corpus on `thread_count` threads; write audio, train, dev and test under `output_directory`."""
    recordings = plan_recordings(options)
    voices.check_espeak()
    paths = {recording: Path("audio", f"{recording.name}.{options.audio_format}") for recording in recordings}

    def write_audio(recording: SyntheticRecording) -> None:
        samples = recording.synthesise_samples(options.seed)
        encoded = io.BytesIO()  # libsndfile would report a full disk only as "system error"
        soundfile.write(encoded, samples, SAMPLE_RATE, **_ENCODINGS[options.audio_format])
        with replace_atomically(output_directory / paths[recording]) as temporary_path:
            temporary_path.write_bytes(encoded.getvalue())

    with ThreadPoolExecutor(thread_count) as pool:  # the synthesiser, the resampler and the codecs release the GIL
        list(tqdm(pool.map(write_audio, recordings), total=len(recordings), unit="speaker", disable=None, leave=False))

    path_prefix = Path() if options.relative_paths else output_directory.resolve()
    for subset in VARIANTS_BY_SUBSET:
        subset_recordings = [recording for recording in recordings if recording.subset == subset]
        entries = [entry for recording in subset_recordings for entry in recording.build_entries()]
        wav_scp = {recording.name: path_prefix / paths[recording] for recording in subset_recordings}
        write_data_dir(output_directory / subset, wav_scp, entries)
        hours = sum(recording.seconds for recording in subset_recordings) / 3600
        log.info("%s: %.2f hours of synthetic speech", output_directory / subset, hours)


def _create_rng(seed: int, name: str) -> np.random.Generator:
    """Seed a generator with `seed` and `name`, so that a recording depends on neither corpus size nor job order."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])

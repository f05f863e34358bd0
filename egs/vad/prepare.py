"""Decode the audio that sources.tsv lists to 8 kHz, and label the training speech.

Training audio goes to WORK/train/KIND/SOURCE.npz, and held-out clips to WORK/{dev,test}/KIND/SOURCE/*.wav.
"""

import argparse
import csv
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy.ndimage import binary_closing, maximum_filter1d

from egs.vad.mixtures import SAMPLES_PER_LABEL
from egs.vad.silero import FRAME_SECONDS, compute_silero_probabilities
from pylbv.audio.speech_network import RATE
from pylbv.data.corpora.voices import VARIANTS_BY_SUBSET

SPEECH_KINDS = ("speech", "words", "espeak", "voices")
HELD_OUT_CLIP_SECONDS = {"sounds": 5, "music": 10, "songs": 10, "words": 10}
_AUDIO_SUFFIXES = {".ogg", ".oga", ".opus", ".wav", ".flac", ".mp3"}
_DEMO_AUDIO = Path(__file__).parents[1] / "lre11/demo/audio"


def decode_clip(path: Path, seconds: float) -> np.ndarray:
    """Return up to `seconds` from the middle of `path` as peak-normalised int16; empty if silent or unreadable."""
    try:
        with soundfile.SoundFile(path) as file:
            frame_count = int(seconds * file.samplerate)
            if file.frames > frame_count:
                file.seek((file.frames - frame_count) // 2)
            channels = file.read(frame_count, "float32", always_2d=True)
            samples = soxr.resample(channels @ np.ones(file.channels, np.float32), file.samplerate, RATE)
    except soundfile.LibsndfileError as error:
        print(f"Skipped {path}: {error}", file=sys.stderr)
        return np.zeros(0, np.int16)
    if len(samples) < RATE // 10 or not samples.any():
        return np.zeros(0, np.int16)
    return np.round(samples * (30000 / np.abs(samples).max())).astype(np.int16)


def label_speech_frames(samples: np.ndarray, speech_only: bool) -> np.ndarray:
    """Return whether each 10 ms of `samples` is speech, by Silero VAD and energy, or only by energy if `speech_only`.

    Silero's decisions lag, so they are dilated and then trimmed by energy.
    """
    frames = samples.reshape(-1, SAMPLES_PER_LABEL).astype(np.float32)
    decibels = 10 * np.log10(frames.var(axis=1) + 1e-3)
    padded = np.pad(samples, (0, RATE // 4))
    detected = np.ones(len(padded), bool) if speech_only else compute_silero_probabilities(padded) > 0.5
    detected = detected[(np.arange(len(frames)) * SAMPLES_PER_LABEL / RATE / FRAME_SECONDS).astype(int)]
    if not detected.any():
        return detected
    peak = np.percentile(decibels[detected], 95)
    threshold = np.clip(np.percentile(decibels, 5) + 6, peak - 35, peak - 15)
    speech = maximum_filter1d(detected, 17) & (decibels > threshold)
    return binary_closing(np.pad(speech, 20), np.ones(20))[20:-20]  # a pause under 0.2 s is part of speech


def select_files(directory: Path, row: dict[str, str]) -> list[Path]:
    """Return a seeded sample of the audio files under `directory` that match the patterns in a `row` of sources.tsv."""
    names = sorted(
        str(path.relative_to(directory)) for path in directory.rglob("*") if path.suffix.lower() in _AUDIO_SUFFIXES
    )
    names = [name for name in names if re.search(row["include_pattern"], name)]
    if row["exclude_pattern"] != "-":
        names = [name for name in names if not re.search(row["exclude_pattern"], name, re.IGNORECASE)]
    if not names:
        sys.exit(f"{directory} has no audio that matches {row['include_pattern']}; see README.md for the sources")
    indices = np.random.default_rng(0).permutation(len(names))[: int(row["files"])]
    return [directory / names[index] for index in indices]


def synthesise_espeak_clips(variants: list[str], count: int) -> Iterator[np.ndarray]:
    """Yield `count` clips of random numbers, each spoken in a random language by one of espeak-ng's `variants`."""
    rng = np.random.default_rng(0)
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        for _ in range(count):
            language = rng.choice(["en", "de", "fr", "es", "pl", "ru", "hi", "cmn", "tr", "fi", "ar", "vi"])
            variant = rng.choice(variants)
            voice_flags = [f"-v{language}{variant}", f"-s{rng.integers(120, 210)}", f"-p{rng.integers(25, 80)}"]
            text = ", ".join(str(rng.integers(10 ** rng.integers(1, 6))) for _ in range(3))
            subprocess.run(["espeak-ng", *voice_flags, "-w", file.name, text], check=True)
            yield decode_clip(Path(file.name), 8)


def save_training_clips(clips: list[np.ndarray], kind: str, output_path: Path) -> None:
    """Write `clips` of `kind` to the .npz file `output_path`: concatenated samples, end offsets and labels."""
    clips = [clip[: len(clip) // SAMPLES_PER_LABEL * SAMPLES_PER_LABEL] for clip in clips if len(clip)]
    if kind in SPEECH_KINDS:
        speech_only = kind == "voices"  # Silero misses some of these synthetic voices
        pairs = [(clip, label_speech_frames(clip, speech_only)) for clip in clips]
        pairs = [(clip, labels) for clip, labels in pairs if labels.sum() >= 20]
    else:
        pairs = [(clip, np.zeros(len(clip) // SAMPLES_PER_LABEL, bool)) for clip in clips]
    samples, labels = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
    output_path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(output_path, samples=samples, labels=labels, ends=np.cumsum([len(clip) for clip, _ in pairs]))
    print(f"{output_path}: {len(pairs)} of {len(clips)} clips, {len(samples) / RATE / 60:.1f} minutes", flush=True)


def save_held_out_clips(files: list[Path], row: dict[str, str], output_directory: Path) -> None:
    """Cut `files`, which a `row` of sources.tsv selected, into fixed-length WAV clips in `output_directory`."""
    output_directory.mkdir(parents=True)
    length = HELD_OUT_CLIP_SECONDS[row["kind"]] * RATE
    for number, path in enumerate(files):
        samples = decode_clip(path, float(row["seconds"]))
        for start in range(0, len(samples), length):
            if start == 0 or start + length <= len(samples):
                name = f"{number}-{path.stem}-{start // RATE}.wav"
                soundfile.write(output_directory / name, samples[start : start + length], RATE)


def main() -> None:
    """Prepare every source that has no output under WORK yet."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="a directory with one subdirectory for each source")
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    with Path(__file__).with_name("sources.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    for row in rows:
        is_training = row["set"] == "train"
        output_path = arguments.work / row["set"] / row["kind"] / (row["source"] + (".npz" if is_training else ""))
        if output_path.exists():
            continue
        files = select_files(arguments.sources / row["source"], row)
        if is_training:
            save_training_clips([decode_clip(path, float(row["seconds"])) for path in files], row["kind"], output_path)
        else:
            save_held_out_clips(files, row, output_path)
    output_path = arguments.work / "train/espeak/espeak-ng.npz"
    if not output_path.exists():
        demo = [decode_clip(path, 8) for path in sorted(_DEMO_AUDIO.glob("train-*"))[::3]]
        standard_variants = ["", "+m1", "+m3", "+m7", "+f1", "+f2", "+f4", "+klatt"]
        save_training_clips([*demo, *synthesise_espeak_clips(standard_variants, 120)], "espeak", output_path)
    output_path = arguments.work / "train/voices/espeak-ng.npz"
    if not output_path.exists():
        variants = [f"+{name}" for names in VARIANTS_BY_SUBSET.values() for name in names.split()]
        save_training_clips(list(synthesise_espeak_clips(variants, 200)), "voices", output_path)


if __name__ == "__main__":
    main()

"""Measure the accuracy lost to other sounds around a clip, and how often a recording is reported as mixed.

usage: python tests/benchmarks/recordings.py MODEL DATA_DIR MUSIC_DIR

DATA_DIR has labelled clips with speakers. The music must be none that the speech detector trained on. The ringing, hiss
and beep are synthetic. All but the beep are as loud as the clip, and every result is rounded to 16 bits.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import pylbv
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances

RATE = 16000
TIME = np.arange(15 * RATE) / RATE  # on each side


def read_clips(directory):
    return {
        name: np.concatenate(list(blocks))
        for name, blocks in read_utterances(list_directory_utterances(directory), RATE)
    }


def build_conditions(music, generator):
    ringing = (np.sin(2 * np.pi * 440 * TIME) + np.sin(2 * np.pi * 480 * TIME)) * (TIME % 6 < 2)
    beep = 25000 * np.sin(2 * np.pi * 1000 * TIME[: RATE // 2])

    def sample_music():
        start = generator.integers(len(music) - len(TIME))
        return music[start : start + len(TIME)]

    def make_surrounder(sound):
        def surround_clip(clip):
            before, after = (signal * clip.std() / max(signal.std(), 1e-3) for signal in (sound(), sound()))
            return np.concatenate([before, clip, after])

        return surround_clip

    return {
        "the clip alone": lambda clip: clip,
        "30 s of music": make_surrounder(sample_music),
        "30 s of ringing": make_surrounder(lambda: ringing),
        "30 s of hiss": make_surrounder(lambda: generator.normal(size=len(TIME))),
        "30 s of silence": make_surrounder(lambda: 0 * TIME),
        "a loud beep, then the clip at -20 dB": lambda clip: np.concatenate([beep, clip / 10]),
        "a gain of -40 dB": lambda clip: clip / 100,
    }


def identify_recordings(recogniser, recordings):
    return recogniser.identify([np.rint(signal).clip(-32768, 32767).astype(np.int16) for signal in recordings], RATE)


def measure_disturbances(recogniser, clips, labels, music):
    baseline = None
    for name, disturb in build_conditions(music, np.random.default_rng(0)).items():
        predictions = np.array(
            [result.language or "" for result in identify_recordings(recogniser, map(disturb, clips.values()))]
        )
        baseline = predictions if baseline is None else baseline
        accuracy = np.mean(predictions == [labels[key] for key in clips])
        print(
            f"{name:38} {accuracy:6.1%} right, {np.mean(predictions == baseline):6.1%} as for the clip alone",
            flush=True,
        )


def measure_mixtures(recogniser, clips, labels):
    """Count `mixed` answers for each language's concatenated clips, alone and with half as much of the next one."""
    by_language = defaultdict(list)
    for key, clip in clips.items():
        by_language[labels[key]].append(clip)
    single = [np.concatenate(language_clips)[: 80 * RATE] for language_clips in by_language.values()]
    double = [
        np.append(one, other[: len(one) // 2]) for one, other in zip(single, single[1:] + single[:1], strict=True)
    ]
    for name, recordings in {"one language": single, "two languages": double}.items():
        mixed = sum(result.answer == "mixed" for result in identify_recordings(recogniser, recordings))
        print(f"{name:38} {mixed} of {len(recordings)} recordings are answered `mixed`")


if __name__ == "__main__":
    model, data, music_directory = map(Path, sys.argv[1:])
    recogniser, directory = pylbv.load(model), read_data_directory(data)
    clips = read_clips(directory)
    music = np.concatenate(
        [samples / samples.std() for samples in read_clips(read_data_directory(music_directory)).values()]
    )
    measure_disturbances(recogniser, clips, directory.utt2lang, music)
    measure_mixtures(recogniser, clips, directory.utt2lang)

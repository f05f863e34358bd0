"""Measure `identify` on hour-long recordings, of which it scores only a sample.

usage: sampling.py MODEL DATA_DIR

Each hour is made of the directory's clips, sampled with replacement, in turns of one language.
"""

import sys
import time
from pathlib import Path

import numpy as np

import pylbv
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances

RATE = 16000
RECORDING_LAYOUTS = {  # recording count, the languages' fractions, and the seconds of one cycle of turns
    "one language": (20, [1.0], 3600),
    "two languages, in turns of a minute or less": (8, [0.75, 0.25], 80),
    "six languages, one after another": (8, [0.25, 0.18, 0.17, 0.15, 0.13, 0.12], 3600),
}


def build_recording(clips, fractions, cycle, generator):
    """Return an hour of samples and each language's speech seconds, from `clips` of (samples, speech seconds)."""
    parts, speech = [], dict.fromkeys(fractions, 0.0)
    for _ in range(3600 // cycle):
        for language, fraction in fractions.items():
            remaining = fraction * cycle * RATE
            while remaining > 0:
                samples, seconds = clips[language][generator.integers(len(clips[language]))]
                parts.append(samples)
                speech[language] += seconds
                remaining -= len(samples)
    return np.concatenate(parts), speech


def main(model, data):
    recogniser, directory, generator = pylbv.load(model), read_data_directory(Path(data)), np.random.default_rng(0)
    clips = {}
    for key, blocks in read_utterances(list_directory_utterances(directory), RATE):
        samples = np.concatenate(list(blocks)).clip(-32768, 32767).astype(np.int16)
        seconds = recogniser.identify(samples, RATE).speech_seconds
        clips.setdefault(directory.utt2lang[key], []).append((samples, seconds))
    print("hour\tright answers\tlargest error of a share\terror of the speech's seconds\theard s\tCPU s")
    for name, (count, fractions, cycle) in RECORDING_LAYOUTS.items():
        rows, languages = [], generator.permutation(sorted(clips)).tolist()
        for number in range(count):
            chosen = np.roll(languages, -number * len(fractions)).tolist()
            samples, speech = build_recording(clips, dict(zip(chosen, fractions, strict=False)), cycle, generator)
            started, total = time.process_time(), sum(speech.values())
            result = recogniser.identify(samples, RATE)
            found = result.shares or {result.language: 1.0}
            error = max(abs(found.get(language, 0) - speech.get(language, 0) / total) for language in found | speech)
            is_correct = result.answer == ("mixed" if fractions[1:] else chosen[0])
            cost = result.heard_seconds, time.process_time() - started
            rows.append([is_correct, error, abs(result.speech_seconds / total - 1), *cost])
        accuracy, error, speech_error, scored, cpu = np.mean(rows, axis=0)
        print(f"{name}\t{accuracy * count:.0f} of {count}\t{error:.1%}\t{speech_error:.1%}\t{scored:.0f}\t{cpu:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Measure `pylbv segment` and the `mixed` answer on recordings that are assembled from labelled clips.

usage: segmentation.py DATA_DIR [--music DIR] [--model MODEL] [--half 0|1] [--parts turns mixed hours]

DATA_DIR has clips with languages and speakers. The speakers are dealt alternately into two halves: thresholds were set
on half 0, and half 1 is for reporting. A turn is one speaker's clips, and up to 0.8 s of silence follows it.

- turns: each recording has up to 16 turns in 3 to 6 languages, and a quarter of them are cut to 3 to 5 s. With --music,
  the recordings are also scored over music 10 dB below the speech. Speech that gets no label counts as an error.
- mixed: single clips, and pairs of 6 s each from two speakers of one language or of two.
- hours: an hour of one language's turns, repeated as needed, with or without 3 minutes of another.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import pylbv
from pylbv.audio.speech import STEP_SECONDS, detect_speech
from pylbv.data.languages.tags import find_language
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances

RATE = 16000
RECORDING_COUNT, TURN_COUNT, PAIR_COUNT, HOUR_COUNT = 20, 16, 40, 4
SPEECH_LEVEL, MUSIC_LEVEL = 0.05, 0.05 / 10**0.5
PROBABILITY_EDGES = 0.7, 0.9, 0.99
LABEL_MAP = {"nn": "nb", "no": "nb", "zh": "cmn"}  # of VoxLingua107


def read_clips(directory):
    """Yield the id and the samples of each utterance of `directory`, at one level."""
    for key, blocks in read_utterances(list_directory_utterances(directory), RATE):
        samples = np.concatenate(list(blocks))
        yield key, samples * (SPEECH_LEVEL / samples.std())


def read_speakers(path, half, languages):
    """Return the clips of each speaker in `half` of the data directory `path`, by the label in `languages`."""
    directory = read_data_directory(path)
    names = sorted(set(directory.speakers.values()))[half::2]
    selected = directory.select_audio({key for key, name in directory.speakers.items() if name in names})
    speakers = defaultdict(lambda: defaultdict(list))
    for key, samples in read_clips(selected):
        label = directory.utt2lang[key]
        speakers[find_language(LABEL_MAP.get(label, label), languages)][directory.speakers[key]].append(samples)
    return {language: list(speakers[language].values()) for language in sorted(speakers)}


def draw_languages(speakers, count, generator):
    """Return `count` distinct languages, drawn in proportion to their numbers of `speakers`."""
    weights = np.array([len(group) for group in speakers.values()])
    return generator.choice(list(speakers), count, replace=False, p=weights / weights.sum()).tolist()


def draw_turns(speakers, generator):
    """Return the language and samples of each turn of a random recording. Every language drawn has a turn."""
    languages = draw_languages(speakers, generator.integers(3, 7), generator)
    unused = {language: list(generator.permutation(len(speakers[language]))) for language in languages}
    turns = []
    for index in range(TURN_COUNT):
        choices = [language for language in languages if unused[language] and not (turns and language == turns[-1][0])]
        if not choices:
            break
        language = languages[index] if index < len(languages) else choices[generator.integers(len(choices))]
        samples = np.concatenate(speakers[language][unused[language].pop()])
        turns.append(
            (language, samples[: int(RATE * generator.uniform(3, 5))] if generator.random() < 0.25 else samples)
        )
    return turns


def join_turns(turns, generator):
    """Return the samples of `turns` with pauses between them, and the language, start and end seconds of each."""
    parts, spans, start = [], [], 0
    for language, samples in turns:
        parts.append(np.pad(samples, (0, int(RATE * generator.uniform(0, 0.8)))))
        spans.append((language, start / RATE, (start + len(samples)) / RATE))
        start += len(parts[-1])
    return np.concatenate(parts), spans


def iterate_recordings(speakers, music=None):
    """Yield each recording's samples, over any `music`, its true turns, and the speech mask of its clean audio."""
    for seed in range(RECORDING_COUNT):
        generator = np.random.default_rng([seed, music is not None])
        samples, spans = join_turns(draw_turns(speakers, generator), generator)
        mask = detect_speech(32768 * samples, RATE)
        if music is not None:
            samples = samples + np.resize(np.roll(music, generator.integers(len(music))), len(samples))
        yield samples, spans, mask


def label_steps(spans, step_count):
    """Return the language that `spans` give each of the speech detector's steps, or an empty string."""
    labels = np.full(step_count, "", object)
    for language, start, end in spans:
        labels[round(start / STEP_SECONDS) : round(end / STEP_SECONDS)] = language
    return labels


def compare_turns(turns, spans, mask, totals):
    """Append to `totals` how the predicted `turns` agree with the true `spans` on the speech of `mask`."""
    expected = label_steps(spans, len(mask))
    is_speech = mask & (expected != "")
    is_correct = label_steps([(turn.language, turn.start, turn.end) for turn in turns], len(mask)) == expected

    def compute_accuracy(start, end):
        steps = slice(round(start / STEP_SECONDS), round(end / STEP_SECONDS))
        return is_correct[steps][is_speech[steps]].sum() / max(is_speech[steps].sum(), 1)

    languages, predicted = [language for language, _, _ in spans], {turn.language for turn in turns}
    totals["speech labelled correctly"] += is_correct[is_speech].tolist()
    totals["recordings that gain a language"].append(bool(predicted - set(languages)))
    totals["languages found"] += [language in predicted for language in set(languages)]
    for language, start, end in spans:
        if 3 <= end - start <= 5:
            totals["turns of 3 to 5 s found"].append(compute_accuracy(start, end) > 0.5)
            if languages.count(language) == 1:
                totals["  those that are their language's only turn"].append(compute_accuracy(start, end) > 0.5)
    for turn in turns:
        name = f"turns in probability bin {np.searchsorted(PROBABILITY_EDGES, turn.probability)}"
        totals[f"{name}: stated"].append(turn.probability)
        totals[f"{name}: mostly correct"].append(compute_accuracy(turn.start, turn.end) > 0.5)


def print_totals(title, totals):
    print(title)
    for name in sorted(totals, key=lambda name: name if "bin" in name else ""):
        print(f"  {name:52} {np.mean(totals[name]):6.1%} of {len(totals[name])}", flush=True)


def measure_turns(recogniser, recordings, title):
    totals, audio_seconds, cpu_seconds = defaultdict(list), 0, 0
    for samples, spans, mask in recordings:
        start_time = time.process_time()
        turns = recogniser.segment(samples, RATE)
        cpu_seconds += time.process_time() - start_time
        audio_seconds += len(samples) / RATE
        compare_turns(turns, spans, mask, totals)
    print_totals(f"{title}: {audio_seconds:.0f} s of audio, {cpu_seconds:.0f} CPU s", totals)


def iterate_pairs(speakers, language_count):
    """Yield the languages and samples of 6 s each from two speakers, of `language_count` languages."""
    generator = np.random.default_rng(language_count)
    audio = {language: [np.concatenate(clips) for clips in group] for language, group in speakers.items()}
    audio = {language: [samples for samples in group if len(samples) >= 6 * RATE] for language, group in audio.items()}
    audio = {language: group for language, group in audio.items() if len(group) > 1}
    for _ in range(PAIR_COUNT):
        languages = (2 * draw_languages(audio, language_count, generator))[:2]
        indices = generator.choice(min(len(audio[language]) for language in languages), 2, replace=False)
        turns = [(language, audio[language][i][: 6 * RATE]) for language, i in zip(languages, indices, strict=True)]
        yield set(languages), join_turns(turns, generator)[0]


def iterate_hours(speakers, minority_seconds):
    """Yield the languages and samples of an hour of one language, with `minority_seconds` of another in one span."""
    generator = np.random.default_rng(minority_seconds)
    common = {language: group for language, group in speakers.items() if len(group) >= 8}
    for _ in range(HOUR_COUNT):
        languages = draw_languages(common, 2, generator)
        majority, minority = (np.concatenate([np.concatenate(clips) for clips in common[name]]) for name in languages)
        samples, start = np.resize(majority, 3600 * RATE), RATE * generator.integers(3600 - minority_seconds)
        samples[start : start + minority_seconds * RATE] = np.resize(minority, minority_seconds * RATE)
        yield set(languages[: 1 + bool(minority_seconds)]), samples


def measure_mixtures(recogniser, recordings, title):
    totals, start_time = defaultdict(list), time.process_time()
    for languages, samples in recordings:
        result = recogniser.identify(samples, RATE)
        totals["answered mixed"].append(result.answer == "mixed")
        totals["exactly the right languages"].append(set(result.shares or [result.language]) == languages)
    print_totals(f"{title}: {time.process_time() - start_time:.0f} CPU s", totals)


def read_music(path):
    """Return the first minute of each audio file under `path`, joined, at the music level."""
    excerpts = [samples[: 60 * RATE] for _, samples in read_clips(read_data_directory(path))]
    return np.concatenate([samples * (MUSIC_LEVEL / samples.std()) for samples in excerpts])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--music", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--half", type=int, default=1)
    parser.add_argument("--parts", nargs="+", default=["turns", "mixed", "hours"])
    arguments = parser.parse_args()
    recogniser = pylbv.load(arguments.model)
    speakers = read_speakers(arguments.data, arguments.half, recogniser.languages)
    if "turns" in arguments.parts:
        measure_turns(recogniser, iterate_recordings(speakers), "Speech alone")
        if arguments.music:
            measure_turns(recogniser, iterate_recordings(speakers, read_music(arguments.music)), "Over music")
    if "mixed" in arguments.parts:
        clips = [({language}, clips[0]) for language, group in speakers.items() for clips in group]
        measure_mixtures(recogniser, clips, "Single clips")
        measure_mixtures(recogniser, iterate_pairs(speakers, 1), "Two speakers of one language")
        measure_mixtures(recogniser, iterate_pairs(speakers, 2), "Two languages in 12 s")
    if "hours" in arguments.parts:
        measure_mixtures(recogniser, iterate_hours(speakers, 0), "An hour of one language")
        measure_mixtures(recogniser, iterate_hours(speakers, 180), "An hour with 3 minutes of another")


if __name__ == "__main__":
    main()

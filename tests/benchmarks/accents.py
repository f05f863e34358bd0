"""Measure `pylbv train` and `pylbv enroll` on English accents, with speakers that neither has met.

    python tests/benchmarks/accents.py COMMON_VOICE_ENGLISH WORK [--arabic ADI5_SAMPLES]

The directory has validated.tsv and clips/. Half of each accent's speakers are for training, and the others for testing.
Accuracy is the mean over the accents, and its 95% interval comes from resampling the test speakers.

ADI5_SAMPLES has DIALECT/RECORDING__TIMES.wav. They are too few to split, so `pylbv train` cross-validates by recording.
"""

import argparse
import csv
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

import pylbv

LABELS = {
    "United States English": "en-US",
    "England English": "en-GB",
    "India and South Asia (India, Pakistan, Sri Lanka)": "en-IN",
}
MAX_SPEAKERS, MAX_CLIPS_PER_SPEAKER = 50, 4


def split_speakers(corpus):
    """Return the training and the test rows of `corpus`, each a path, a label and a speaker."""
    clips = defaultdict(lambda: defaultdict(list))
    with (corpus / "validated.tsv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE):
            path = corpus.resolve() / "clips" / row["path"]
            if row["accents"] in LABELS and path.exists():
                clips[LABELS[row["accents"]]][row["client_id"][:16]].append(str(path))
    halves = [], []
    for label, speakers in sorted(clips.items()):
        for index, speaker in enumerate(sorted(speakers)[:MAX_SPEAKERS]):  # the ids are hashes
            halves[index % 2].extend((path, label, speaker) for path in speakers[speaker][:MAX_CLIPS_PER_SPEAKER])
    return halves


def write_manifest(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "language", "speaker"), *rows])
    return path


def run_pylbv(command, manifest):
    """Run `command` on `manifest`, and return the path of its model."""
    model = manifest.with_name(f"{manifest.stem}_{command}.h5")
    subprocess.run([sys.executable, "-m", "pylbv.cli.main", command, manifest, "-o", model], check=True)
    return model


def cross_validate_arabic(corpus, work):
    """Train on the first 10 s of each clip in `corpus`, with its recording as the speaker."""
    rows = []
    for path in sorted(corpus.glob("*/*.wav")):
        rate = soundfile.info(path).samplerate
        soundfile.write(work / path.name, soundfile.read(path, 10 * rate)[0], rate)
        rows.append((path.name, path.parent.name, path.name.partition("__")[0]))
    run_pylbv("train", write_manifest(work / "arabic.csv", rows))


def report_metrics(name, log_likelihoods, rows):
    """Print a table row for `log_likelihoods` (clips, sorted labels) of the test `rows`, weighting labels equally."""
    _, labels, speakers = map(np.array, zip(*rows, strict=True))
    targets = np.unique(labels, return_inverse=True)[1]
    log_posteriors = log_likelihoods - np.logaddexp.reduce(log_likelihoods, axis=1, keepdims=True)
    is_correct = log_posteriors.argmax(axis=1) == targets
    weights = 1 / np.bincount(targets)[targets]
    generator, resampled = np.random.default_rng(0), []
    for label in np.unique(labels):
        indices = np.unique(speakers[labels == label], return_inverse=True)[1]
        correct_counts, clip_counts = np.bincount(indices, is_correct[labels == label]), np.bincount(indices)
        draws = generator.integers(len(clip_counts), size=(2000, len(clip_counts)))
        resampled.append(correct_counts[draws].sum(axis=1) / clip_counts[draws].sum(axis=1))
    low, high = np.percentile(np.mean(resampled, axis=0), [2.5, 97.5])
    accuracy, confidence, cmxe = (
        np.average(values, weights=weights)
        for values in (is_correct, np.exp(log_posteriors.max(axis=1)), -log_posteriors[range(len(rows)), targets])
    )
    figures = f"{100 * accuracy:.0f} ({100 * low:.0f} to {100 * high:.0f})", f"{100 * confidence:.0f}"
    print("", name, *figures, f"{cmxe / np.log(2):.2f}", "", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--commands", nargs="*", choices=["train", "enroll"], default=["train", "enroll"])
    parser.add_argument("--arabic", type=Path)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    training_rows, test_rows = split_speakers(arguments.corpus)
    manifest, labels = write_manifest(arguments.work / "english.csv", training_rows), sorted(LABELS.values())
    for name, rows in ("training", training_rows), ("test", test_rows):
        print(f"{len(rows)} {name} clips by {len({speaker for _, _, speaker in rows})} speakers")
    print(" | Command | Accuracy % | Confidence % | Cmxe |")
    for command in arguments.commands:
        results = pylbv.load(run_pylbv(command, manifest)).identify([path for path, _, _ in test_rows])
        scores = np.array([[result.log_likelihoods[label] for label in labels] for result in results])
        report_metrics(command, scores, test_rows)
    if arguments.arabic:
        cross_validate_arabic(arguments.arabic, arguments.work)


if __name__ == "__main__":
    main()

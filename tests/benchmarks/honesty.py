"""Measure how well a model is calibrated for each layout of its training data.

usage: honesty.py TRAIN TEST WORK_DIR "LANGUAGE ..."... [--OPTION=VALUE of run.sh]...

TRAIN and TEST are data directories of short clips, with speakers, none of whom is in both. For each draw of languages,
TRAIN's clips are arranged as users' corpora are. A model is trained on each arrangement, and measured on TEST.
"""

import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import soundfile

from pylbv.base.tables import write_table
from pylbv.data.readers.directory import read_data_directory
from pylbv.data.readers.scores import read_scores
from pylbv.data.readers.utterances import list_directory_utterances, read_utterances
from pylbv.metrics.identification import compute_accuracy, compute_cmxe, compute_log_posteriors

RATE = 16000


def write_subset(directory, keys, output_directory, speakers=True):
    tables = {"wav.scp": {key: Path(directory.recordings[key].path).resolve() for key in keys}}
    tables["utt2lang"] = {key: directory.utt2lang[key] for key in keys}
    tables |= {"utt2spk": {key: directory.speakers[key] for key in keys}} if speakers else {}
    for name, table in tables.items():
        write_table(output_directory / name, table)
    return output_directory


def write_with_duplicates(directory, clips, output_directory):
    for language, keys in clips.items():
        (output_directory / language).mkdir(parents=True, exist_ok=True)
        for prefix, key in [*(("", key) for key in keys), *(("copy-of-", key) for key in keys[::2])]:
            source = Path(directory.recordings[key].path)
            shutil.copyfile(source, output_directory / language / f"{prefix}{source.name}")
    return output_directory


def write_two_long_files(directory, clips, output_directory):
    for language, keys in clips.items():
        (output_directory / language).mkdir(parents=True, exist_ok=True)
        for number, half in enumerate(np.array_split(keys, 2)):
            blocks = [
                block
                for _, utterance_blocks in read_utterances(
                    list_directory_utterances(directory.select_audio(set(half))), RATE
                )
                for block in utterance_blocks
            ]
            soundfile.write(
                output_directory / language / f"{number}.wav", np.clip(np.concatenate(blocks) / 32768, -1, 1), RATE
            )
    return output_directory


def iterate_layouts(train, languages, work):
    """Yield each layout's name and run.sh options. Those with the same audio are adjacent, to reuse its features."""
    clips = {language: [key for key, label in train.utt2lang.items() if label == language] for language in languages}
    all_keys = [key for keys in clips.values() for key in keys]
    named = write_subset(train, all_keys, work / "named")
    yield "clips with speakers", ["--train", named]
    yield "--dev is --train", ["--train", named, "--dev", named]
    yield "speakers not named", ["--train", write_subset(train, all_keys, work / "unnamed", speakers=False)]
    rest = write_subset(train, set(all_keys) - set(all_keys[::3]), work / "rest")
    yield "--dev shares speakers", ["--train", rest, "--dev", write_subset(train, all_keys[::3], work / "third")]
    yield "half of them copied", ["--train", write_with_duplicates(train, clips, work / "copied")]
    yield "two long files", ["--train", write_two_long_files(train, clips, work / "long")]
    for name, count in {"two speakers": 2, "one speaker": 1}.items():
        chosen = {
            speaker
            for keys in clips.values()
            for speaker, _ in Counter(map(train.speakers.get, keys)).most_common(count)
        }
        keys = [key for key in all_keys if train.speakers[key] in chosen]
        yield name, ["--train", write_subset(train, keys, work / f"speakers{count}")]


def compute_metrics(exp, test):
    table = read_scores(str(exp / "scores/fused/test/scores.tsv"))
    truth = np.array([table.languages.index(test.utt2lang[key]) for key in table.utterances])
    confidence = np.exp(compute_log_posteriors(table.values).max(axis=1)).mean()
    return 100 * compute_accuracy(table.values, truth), 100 * confidence, compute_cmxe(table.values, truth)


def main(train, test, output_directory, *words):
    train, test = read_data_directory(Path(train)), read_data_directory(Path(test))
    options, results = [word for word in words if word.startswith("--")], defaultdict(list)
    for languages in (word.split() for word in words if word not in options):
        work = Path(output_directory) / "-".join(languages)
        test_directory = write_subset(
            test, [key for key, label in test.utt2lang.items() if label in languages], work / "test"
        )
        for name, data in iterate_layouts(train, languages, work):
            run = [
                sys.executable,
                "-m",
                "pylbv.cli.main",
                "run",
                *data,
                "--test",
                test_directory,
                "--exp",
                work / "exp",
            ]
            with (work / "log").open("a") as log:
                subprocess.run([*run, "--stop-stage=8", *options], check=True, stdout=log, stderr=log)
            results[name].append(compute_metrics(work / "exp", test))
            print(work.name, name, *(f"{value:.3f}" for value in results[name][-1]), sep="\t", flush=True)
    print("\n| Training data | Accuracy % | Confidence % | Cmxe | Worst Cmxe |\n|---|---|---|---|---|")
    for name, rows in results.items():
        accuracy, confidence, cmxe = np.mean(rows, axis=0)
        print(f"| {name} | {accuracy:.1f} | {confidence:.1f} | {cmxe:.2f} | {max(row[2] for row in rows):.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])

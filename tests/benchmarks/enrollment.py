"""Measure `pylbv enroll`, from a corpus directory that holds the data directories train, dev and test.

usage: enrollment.py new "LANGUAGE ..." WORK_DIR [OPTION OF run.sh]...
       enrollment.py adapt MODEL LANGUAGE=DIR...

new: One model is trained on everything. Another lacks the named languages, and then has them enrolled together,
from the same training and development speech, and again from only one or two speakers of each.

adapt: Each directory has WAV files of one language over another channel. 15 of the first directory's are enrolled.
"""

import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile

import pylbv
from pylbv.base.tables import read_table
from pylbv.data.tools.bundle import Bundle


def train_model(exp, train, dev, options):
    run = [sys.executable, "-m", "pylbv.cli.main", "run", "--train", train, "--dev", dev, "--exp", exp, *options]
    subprocess.run(run, check=True, stdout=subprocess.DEVNULL)
    return pylbv.load(exp / "model.h5")


def time_enrollment(recogniser, data, **keywords):
    start = time.process_time()
    result = recogniser.enroll(data, **keywords)
    print(f"enrollment took {time.process_time() - start:.1f} s of CPU")
    return result


def report_metrics(name, recogniser, inputs, key, parts):
    """Print metrics on `inputs` for each language group in `parts`, weighting its languages equally.

    `key` maps paths or ids to languages.
    """
    results = recogniser.identify(inputs)
    truth = np.array([key.get(result.path) or key[result.name] for result in results])
    scores = np.array([list(result.log_likelihoods.values()) for result in results])
    scores -= np.logaddexp.reduce(scores, axis=1, keepdims=True)
    true_scores, best = scores[truth[:, None] == np.array(recogniser.languages)], scores.max(axis=1)
    for part, languages in parts.items():
        accuracy, confidence, cmxe = (
            np.mean([values[truth == language].mean() for language in languages])
            for values in (true_scores == best, np.exp(best), -true_scores / np.log(2))
        )
        print(f"{name}\t{part}\taccuracy {accuracy:.1%}\tconfidence {confidence:.1%}\tCmxe {cmxe:.2f} bits", flush=True)


def select_largest_speakers(bundle, count):
    """Return the utterances of the `count` speakers of each language who have the most utterances."""
    pairs = {key: (language, bundle.tables["utt2spk"][key]) for key, language in bundle.tables["utt2lang"].items()}
    ranked = [pair for pair, _ in Counter(pairs.values()).most_common()]
    return {key for key, pair in pairs.items() if pair in [other for other in ranked if other[0] == pair[0]][:count]}


def measure_new_languages(languages, directory, *options):
    added, work, key = languages.split(), Path(directory), read_table(Path("test/utt2lang"))
    parts = {"new languages": added, "old languages": sorted(set(key.values()) - set(added))}
    for name in ("train", "dev"):
        bundle = Bundle.read(Path(name))
        selected = {utterance for utterance, language in bundle.tables["utt2lang"].items() if language in added}
        bundle.select_utterances(selected).write(work / f"{name}_new")
        bundle.select_utterances(set(bundle.utterances) - selected).write(work / f"{name}_old")
    report_metrics("retrained", train_model(work / "all", "train", "dev", options), ["test"], key, parts)
    old = train_model(work / "old", work / "train_old", work / "dev_old", options)
    report_metrics("enrolled", time_enrollment(old, [work / "train_new", work / "dev_new"]), ["test"], key, parts)
    bundle = Bundle.read(work / "train_new")
    for count in (2, 1):
        bundle.select_utterances(select_largest_speakers(bundle, count)).write(work / f"speakers_{count}")
        report_metrics(f"{count} speakers", time_enrollment(old, work / f"speakers_{count}"), ["test"], key, parts)


def measure_adaptation(model, *directories):
    files = {}
    for language, _, directory in (given.partition("=") for given in directories):
        clips = [path for path in sorted(Path(directory).glob("*.wav")) if 2.5 < soundfile.info(path).duration < 8]
        files[language] = clips[:: max(len(clips) // 45, 1)][:45]
    language, *others = files
    given = files[language][::3]
    key = {str(path): name for name, paths in files.items() for path in paths if path not in given}
    test = read_table(Path("test/utt2lang"))
    before = pylbv.load(model)
    for name, recogniser in {"before": before, "after": time_enrollment(before, given, language=language)}.items():
        rest = sorted(set(test.values()) - {language})
        report_metrics(f"{name}, test set", recogniser, ["test"], test, {language: [language], "the others": rest})
        report_metrics(f"{name}, new channel", recogniser, list(key), key, {language: [language], "the others": others})


if __name__ == "__main__":
    {"new": measure_new_languages, "adapt": measure_adaptation}[sys.argv[1]](*sys.argv[2:])

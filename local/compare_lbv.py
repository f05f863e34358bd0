#!/usr/bin/env python3
"""Compare LBV with TV: run the recipe on folds of the speakers, and pool the folds' scores.

Each system's features are computed once, and one experiment directory serves all the runs. So a run redoes only what
differs from the one before, and the disk holds the statistics of one run at a time.
"""

import hashlib
import logging
import math
import os
import shlex
import subprocess
from dataclasses import astuple
from functools import cached_property
from pathlib import Path

import numpy as np

from pylbv.base.installation import ROOT
from pylbv.base.model_file import load_model, save_model
from pylbv.base.options import format_flags, option, reads, writes
from pylbv.base.program import executable
from pylbv.base.safety import check_outside_inputs, sync_directory
from pylbv.base.tables import read_table
from pylbv.data.grouping.folds import assign_speaker_folds
from pylbv.data.readers.scores import read_scores
from pylbv.data.tools.bundle import Bundle
from pylbv.data.tools.selection import shuffle_by_hash
from pylbv.errors import InputError, format_truncated_list
from pylbv.evaluation.lbv_tables import DEFAULT_VARIANT, Scores, compare_systems
from pylbv.evaluation.report.text import align_columns
from pylbv.kaldi.archives import Archive
from pylbv.recipe.experiment import resolve_experiment
from pylbv.recipe.options import Recipe
from pylbv.recipe.resume.code import fingerprint_code
from pylbv.recipe.resume.lock import lock_experiment
from pylbv.systems.ivector.options import MAX_RANK

log = logging.getLogger("pylbv.compare_lbv")

_LRE11 = ROOT / "egs/lre11"
_MIN_SPEAKERS = 2  # of a language, in any training set
_AS_GIVEN = ("--augment=", "--piece-seconds=0")  # so that every system learns from the same utterances
_PAPER_VARIANT = "paper.conf"

Split = tuple[list[str], list[str]]  # the sorted training and test utterances of a fold


def split_folds(labels: Bundle, fold_count: int, fraction: float) -> list[Split]:
    """Split the utterances of `labels` into folds, which train on `fraction` of each language's other speakers.

    The speakers of a larger `fraction` include those of a smaller one.
    """
    keys, utt2lang, utt2spk = np.array(labels.utterances), labels.tables["utt2lang"], labels.tables["utt2spk"]
    folds = assign_speaker_folds([utt2spk[key] for key in keys], [utt2lang[key] for key in keys], fold_count)
    splits = []
    for fold in np.unique(folds):
        rest = labels.select_utterances(keys[folds != fold].tolist())
        chosen = {
            (language, speaker)
            for language, speakers in _group_speakers(rest).items()
            for speaker in shuffle_by_hash(speakers, seed=0)[: max(_MIN_SPEAKERS, round(fraction * len(speakers)))]
        }
        train = [key for key in rest.utterances if (utt2lang[key], utt2spk[key]) in chosen]
        splits.append((train, keys[folds == fold].tolist()))
    return splits


def fingerprint_recipe(recipe: Recipe) -> list[object]:
    """Return what the scores of `recipe` depend on besides data: settings, the files they name, and the code."""
    return [
        recipe.settings,
        recipe.data.branch_map and recipe.data.branch_map.read_bytes(),
        [path.stat().st_mtime_ns for path in astuple(recipe.pretrained) if path],
        [fingerprint_code(step) for step in sorted(ROOT.glob("steps/*.py"))],
    ]


def _group_speakers(bundle: Bundle) -> dict[str, set[str]]:
    speakers: dict[str, set[str]] = {}
    for key, language in bundle.tables["utt2lang"].items():
        speakers.setdefault(language, set()).add(bundle.tables["utt2spk"][key])
    return speakers


def _compute_digest(dependencies: object) -> str:
    return hashlib.sha256(repr(dependencies).encode()).hexdigest()[:16]


def _run_recipe(*flags: str) -> None:
    """Run run.sh with `flags`, and raise InputError with its messages if it fails."""
    command = [str(_LRE11 / "run.sh"), *flags]
    process = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
    if process.returncode:
        raise InputError(f"this run failed: {shlex.join(command)}\n{process.stderr.strip()}")


@executable
class CompareLbv:
    """Compare TV, TV at LBV's joined size, LBV, and both as the LBV paper has them, on any labelled speech.

    Each is trained on all but one fold of the speakers and scores that fold, with no augmentation or cutting.
    It prints the EER and the mean cost of all language pairs and of same-branch pairs, with paired intervals.
    The same command resumes a comparison that was stopped.

    Example: local/compare_lbv.py --options "--num-gauss=256 --ivector-dim=100" data/train exp/comparison
    """

    data: Path = reads("a data directory, a manifest, or directories of audio")
    out_dir: Path = writes("the directory for the experiments")
    folds: int = option(5, "of the speakers; a language needs as many speakers, and four", at_least=2, at_most=50)
    shares: tuple[float, ...] = option(
        (0.25, 0.5, 1.0), "of each language's training speakers, one table for each", at_least=0, at_most=1
    )
    options: str = option("", "of run.sh, for every system: sizes, --branch-map, --nj, --cmd and so on")
    also: str = option("", "more LBV systems, each given by its options of run.sh, with ; between them")

    def run(self) -> None:
        check_outside_inputs(self.out_dir, [self.data])
        for flags in self.variants.values():
            self._resolve_recipe(flags)  # to reject an invalid option before hours of work
        with lock_experiment(self.out_dir):
            for fraction in self.shares:
                print(self.format_tables(fraction, split_folds(self.labels, self.folds, fraction)), flush=True)

    @cached_property
    def variants(self) -> dict[str, list[str]]:
        """The flags of run.sh for each variant of the systems, by name."""
        try:
            common = shlex.split(self.options)
            others = {name: shlex.split(name) for name in filter(None, map(str.strip, self.also.split(";")))}
        except ValueError as error:
            raise InputError(f"cannot read --options or --also ({error}); quote them as in a shell") from None
        variants = {DEFAULT_VARIANT: ["--systems=tv lbv"], _PAPER_VARIANT: [f"--config={_LRE11 / 'conf/paper.conf'}"]}
        variants |= {name: ["--systems=lbv", *flags] for name, flags in others.items()}
        return {name: [*common, *flags, *_AS_GIVEN] for name, flags in variants.items()}

    @cached_property
    def feature_experiments(self) -> dict[str, Path]:
        """For each variant, the directory of an experiment that has computed its features of all the data."""
        self._drop_scarce_languages(Bundle.read(self.data)).write(self.out_dir / "data")
        experiments: dict[str, Path] = {}
        for name, flags in self.variants.items():
            recipe = self._resolve_recipe(flags)
            exp = self.out_dir.absolute() / "features" / _compute_digest([recipe.vad, format_flags(recipe.features)])
            if exp not in experiments.values():
                _run_recipe(*flags, f"--train={self.out_dir.absolute() / 'data'}", "--stop-stage=1", f"--exp={exp}")
            experiments[name] = exp
        return experiments

    @cached_property
    def labels(self) -> Bundle:
        """The labels after stage 0, which joins the speakers who are copies or, if unnamed, sound alike."""
        prepared = self.feature_experiments[DEFAULT_VARIANT] / "data/train"
        tables = {name: read_table(prepared / name) for name in ("utt2lang", "utt2spk", "utt2dur")}
        return self._drop_scarce_languages(Bundle(tables))

    def format_tables(self, fraction: float, splits: list[Split]) -> str:
        """Return the tables of the systems' pooled scores on `splits`, which train on `fraction` of the speakers."""
        folds = []
        for number, (train, test) in enumerate(splits, 1):
            log.info("Share %g, fold %d of %d: training on %d utterances", fraction, number, len(splits), len(train))
            folds.append(self._score_fold(train, test))
        by_system = zip(*(fold.values() for fold in folds), strict=True)  # the joined TV's name may vary with its rank
        pooled = dict(zip(folds[0], (np.vstack(scores, dtype=float) for scores in by_system), strict=True))
        keys, tables = [key for _, test in splits for key in test], self.labels.tables
        languages, labels = np.unique([tables["utt2lang"][key] for key in keys], return_inverse=True)
        # A language outside the branch map is in no same-branch pair, because each fold guesses its branch.
        lang2branch = read_table(self.feature_experiments[DEFAULT_VARIANT] / "data/lang2branch")
        branches = np.array([lang2branch.get(language, f"only {language}") for language in languages])
        speakers = np.array([tables["utt2spk"][key] for key in keys])
        metrics, differences = compare_systems(pooled, labels, speakers, branches)

        seconds = tables.get("utt2dur", {})  # a pipe has none
        hours = sum(float(seconds.get(key, "nan")) for train, _ in splits for key in train) / len(splits) / 3600
        title = f"Share {fraction:g}" + ("" if math.isnan(hours) else f": {hours:.2f} hours of training audio")
        lines = align_columns(metrics, text_column_count=1), align_columns(differences, text_column_count=3)
        return "\n\n".join([title, *map("\n".join, lines)]) + "\n"

    def _score_fold(self, train: list[str], test: list[str]) -> Scores:
        """Return the scores of `test` from every variant's systems, trained on `train`."""
        results = {
            name: self._score_variant(flags, self.feature_experiments[name], train, test)
            for name, flags in self.variants.items()
            if name != _PAPER_VARIANT
        }
        rank = results[DEFAULT_VARIANT]["sizes"]["lbv"]
        if rank > MAX_RANK:
            log.warning("LBV's joined size is %d, but TV's rank stops at %d; lower --ivector-dim", rank, MAX_RANK)
        joined = [*self.variants[DEFAULT_VARIANT], "--systems=tv", f"--ivector-dim={min(rank, MAX_RANK)}"]
        name = "at LBV's joined size" if rank <= MAX_RANK else f"of rank {MAX_RANK}"
        results[name] = self._score_variant(joined, self.feature_experiments[DEFAULT_VARIANT], train, test)
        results[_PAPER_VARIANT] = self._score_variant(  # last, because the others have the same statistics
            self.variants[_PAPER_VARIANT], self.feature_experiments[_PAPER_VARIANT], train, test
        )
        return {(name, system): scores for name in results for system, scores in results[name]["scores"].items()}

    def _score_variant(self, flags: list[str], feature_experiment: Path, train: list[str], test: list[str]) -> dict:
        """Train with `flags` on `train`; return each system's scores of `test` (0 without speech) and vector size."""
        recipe, features = self._resolve_recipe(flags), feature_experiment / "features/train/feats.scp"
        directory, utt2lang = self.out_dir.absolute(), self.labels.tables["utt2lang"]
        digest = _compute_digest([*fingerprint_recipe(recipe), features.stat().st_mtime_ns, train, test, utt2lang])
        path = directory / "kept" / f"{digest}.h5"
        if path.exists():
            return load_model(path, dict)

        exp, locations = directory / "exp", read_table(features)
        bundle = Bundle({"utt2lang": utt2lang, "utt2spk": self.labels.tables["utt2spk"], "feats.scp": locations})
        for name, keys in {"train": train, "test": test}.items():
            sync_directory(directory / name, bundle.select_utterances(locations.keys() & keys).texts)
        sets = (f"--{name}={directory / name}" for name in ("train", "test"))
        _run_recipe(*flags, *sets, "--input-features=final", "--vad=energy", "--stop-stage=8", f"--exp={exp}")

        result: dict = {"scores": {}, "sizes": {}}
        has_speech, languages = [key in locations for key in test], sorted(set(utt2lang.values()))
        for system in recipe.subsystems:
            table = read_scores(f"scp:{exp}/scores/{system}/test/scores.scp")
            result["scores"][system] = scores = np.zeros((len(test), len(languages)), np.float32)
            scores[has_speech] = table.select([key for key in test if key in locations], languages).values
            vectors = Archive(f"scp:{exp}/vectors/{system}/train_all/vectors.scp")
            result["sizes"][system] = vectors.shape(next(iter(vectors)))[0]
        save_model(path, result)
        return result

    def _drop_scarce_languages(self, bundle: Bundle) -> Bundle:
        """Return `bundle` without the languages that have too few speakers for the folds."""
        labels = bundle.tables.get("utt2lang", {})
        unlabelled = [key for key in bundle.utterances if key not in labels]
        if unlabelled:
            raise InputError(f"{self.data}: no language for {format_truncated_list(unlabelled)}; label every utterance")
        min_count, speakers = max(self.folds, 2 * _MIN_SPEAKERS), _group_speakers(bundle)
        scarce = sorted(language for language in speakers if len(speakers[language]) < min_count)
        if scarce:
            log.warning("left out, with under %d speakers each: %s", min_count, format_truncated_list(scarce, 20))
        if len(speakers) - len(scarce) < 2:
            raise InputError(f"{self.data} needs two languages with {min_count} speakers each; add speakers")
        return bundle.select_utterances(key for key in labels if labels[key] not in scarce)

    def _resolve_recipe(self, flags: list[str]) -> Recipe:
        """Return the options of a run with `flags`, or raise InputError if they do not suit the comparison."""
        words = [*flags, f"--train={self.data}", f"--exp={self.out_dir.absolute() / 'exp'}"]
        recipe = resolve_experiment(Path(os.environ.get("PYLBV_RECIPE", _LRE11)), "", words).recipe
        if recipe.data.dev or recipe.data.test or recipe.data.background or recipe.data.target_map:
            raise InputError("all sets come from the one directory; give no other data or --target-map")
        others = recipe.subsystems.keys() - {"tv", "lbv"}
        if others:
            raise InputError(f"only tv and lbv are compared; leave {format_truncated_list(others)} out of --systems")
        return recipe

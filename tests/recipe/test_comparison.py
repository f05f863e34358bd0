"""The comparison of TV with LBV, on a made-up corpus laid out as VoxLingua107 is."""

import os
import re
import shlex
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import soundfile

from local.compare_lbv import CompareLbv, fingerprint_recipe, split_folds
from pylbv.base.installation import ROOT
from pylbv.base.model_file import load_model
from pylbv.data.languages.branches import assign_branches
from pylbv.data.languages.names import read_language_table
from pylbv.data.tools.bundle import Bundle
from pylbv.errors import InputError
from pylbv.evaluation.lbv_tables import compare_systems, measure_system
from pylbv.metrics.detection import Trials
from pylbv.metrics.pairs import compute_pair_costs
from pylbv.recipe.options import PretrainedOptions

SMALL = ("--vad=energy", "--num-gauss=8", "--ivector-dim=5", "--svm-cost=1", "--classifier-folds=2", "--nj=1")


def test_voxlingua107_recipe_compares_systems(tiny_corpus, run_program, tmp_path, monkeypatch):
    """The script prepares the corpus and passes on its options. Only one fold is trained, as each takes three runs."""
    generator = np.random.default_rng(0)
    for (code, language), video, clip in product({"cs": "aa", "pl": "ab", "fr": "bb"}.items(), range(8), range(2)):
        (tmp_path / "vox" / code).mkdir(parents=True, exist_ok=True)
        name = f"{code}_video_{video:02}__U__S{clip}---00{clip}0.000-00{clip}2.000.wav"
        soundfile.write(tmp_path / "vox" / code / name, tiny_corpus.babble(language, 2, generator), 8000)
    exp = tmp_path / "it's here"
    run_program("egs/voxlingua107/run.sh", tmp_path / "vox", "--folds", "2", "--shares=", "--exp", exp, *SMALL)
    monkeypatch.setenv("PYLBV_RECIPE", str(ROOT / "egs/voxlingua107"))
    options = shlex.join([*SMALL, f"--branch-map={ROOT / 'egs/voxlingua107/conf/lang2branch'}"])
    comparison = CompareLbv(data=exp / "corpus/train", out_dir=exp / "comparison", folds=2, options=options)
    splits = split_folds(comparison.labels, 2, 1)[:1]

    text = comparison.format_tables(1, splits)

    title, metrics, differences = text.strip().split("\n\n")
    assert title.startswith("Share 1: 0.01 hours")
    assert differences.count("Same-branch pairs") == 4  # each system but the default LBV
    rows = {cells[0]: cells[1:] for line in metrics.splitlines()[1:] for cells in [re.split(r"\s{2,}", line)]}
    joined = "tv, at LBV's joined size"
    assert list(rows) == ["tv, default", "lbv, default", joined, "tv, paper.conf", "lbv, paper.conf"]
    assert min(float(rows[name][0]) for name in ("tv, default", "lbv, default", joined)) > 60
    assert "--branch-start=scratch" in (exp / "comparison/exp/settings.conf").read_text()
    kept = [load_model(path, dict)["sizes"] for path in (exp / "comparison/kept").iterdir()]
    assert sorted(sizes["tv"] for sizes in kept) == [5, 5, 10]  # two branches
    monkeypatch.setattr("local.compare_lbv._run_recipe", None)
    assert comparison.format_tables(1, splits) == text  # from the kept scores


def test_compare_lbv_pools_folds_by_utterance(tiny_corpus, tmp_path, monkeypatch, capsys):
    """Each fold's stand-in systems are right on all utterances, except that TV is wrong on those of one language."""
    labels = Bundle.read(tiny_corpus.train)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/lang2branch").write_text("aa a\nab a\n")

    def score_fold(self, train, test):
        scores = np.equal.outer([labels.tables["utt2lang"][key] for key in test], ["aa", "ab", "ba", "bb"]) * 1.0
        return {("default", "tv"): scores * [-1, 1, 1, 1], ("default", "lbv"): scores}

    monkeypatch.setattr(CompareLbv, "labels", labels)
    monkeypatch.setattr(CompareLbv, "feature_experiments", {"default": tmp_path})
    monkeypatch.setattr(CompareLbv, "_score_fold", score_fold)
    CompareLbv(data=tiny_corpus.train, out_dir=tmp_path / "out", folds=3, shares=(0.5, 1)).run()
    output = capsys.readouterr().out
    assert re.findall(r"^(\w+), default +([\d.]+) ", output, re.MULTILINE) == [("tv", "75.00"), ("lbv", "100.00")] * 2


def test_split_folds_separates_speakers_and_nests_fractions(tiny_corpus):
    small, large = (split_folds(Bundle.read(tiny_corpus.train), 3, fraction) for fraction in (0.5, 1))
    assert sorted(key for _, test in large for key in test) == sorted(
        path.stem for path in tiny_corpus.train.glob("*.wav")
    )
    for (few, test), (many, same) in zip(small, large, strict=True):
        assert (len(few), len(many), test) == (4 * 2 * 2, 4 * 4 * 2, same)
        assert set(few) < set(many)
        assert {key[:-2] for key in many}.isdisjoint(key[:-2] for key in test)


def test_fingerprint_recipe_changes_with_code_and_pretrained_model(tiny_corpus, tmp_path, monkeypatch):
    (ubm := tmp_path / "ubm.h5").touch()
    recipe = CompareLbv(data=tiny_corpus.train, out_dir=tmp_path)._resolve_recipe(SMALL)
    recipe = replace(recipe, pretrained=PretrainedOptions(ubm=ubm))
    first = fingerprint_recipe(recipe)
    assert fingerprint_recipe(recipe) == first
    os.utime(ubm, (0, 0))
    assert (second := fingerprint_recipe(recipe)) != first
    monkeypatch.setattr("local.compare_lbv.fingerprint_code", lambda step: "pulled")
    assert fingerprint_recipe(recipe) != second


def test_compare_systems_pairs_tv_with_lbv_of_same_settings():
    generator, labels = np.random.default_rng(0), np.arange(600) % 3
    strengths = {("default", "tv"): 1, ("default", "lbv"): 3, ("other", "tv"): 3, ("other", "lbv"): 0.5}
    pooled = {
        name: strength * np.eye(3)[labels] + generator.normal(size=(600, 3)) for name, strength in strengths.items()
    }
    _, differences = compare_systems(pooled, labels, np.arange(600) // 6, np.array([0, 0, 1]))
    rows = {tuple(row[:2]): row[3:] for row in differences if row[2] == "EER"}
    assert list(rows) == [("tv, default", "lbv, default"), ("tv, other", "lbv, other"), ("lbv, other", "lbv, default")]
    tv_eer, lbv_eer = (Trials(pooled["other", system], labels).roc.compute_eer() for system in ("tv", "lbv"))
    expected_gaps = 100 * (tv_eer - lbv_eer), 100 * (tv_eer - lbv_eer) / tv_eer
    for cell, expected, tolerance in zip(rows["tv, other", "lbv, other"], expected_gaps, (0.01, 0.1), strict=True):
        gap, low, high = map(float, re.findall(r"[+-][\d.]+", cell))
        assert gap == pytest.approx(expected, abs=tolerance)
        assert low < gap < high < 0


def test_measure_system_averages_pair_costs_with_paired_replicates():
    generator = np.random.default_rng(0)
    labels = generator.choice(5, 2000, p=[0.1, 0.2, 0.4, 0.2, 0.1])
    scores = (np.eye(5)[labels] + generator.normal(size=(2000, 5))).round(1)  # with ties
    key, costs = (labels, np.arange(2000), np.array([0, 0, 1, 1, 2])), compute_pair_costs(scores, labels)

    estimates = measure_system(scores, *key)

    assert estimates["All pairs"].value == pytest.approx(np.mean([cost.actual for cost in costs.values()]))
    cost, replicates = estimates["Same-branch pairs"]
    assert cost == pytest.approx((costs[0, 1].actual + costs[2, 3].actual) / 2)
    binomial_deviation = np.sqrt((cost * (1 - cost) / np.bincount(labels)[:4]).sum()) / 4
    assert (replicates.mean(), replicates.std()) == pytest.approx((cost, binomial_deviation), rel=0.1)
    assert (measure_system(2 * scores, *key)["Same-branch pairs"].replicates == replicates).all()
    assert "Same-branch pairs" not in measure_system(scores, labels, np.arange(2000), np.arange(5))


@pytest.mark.parametrize(("flag", "message"), [("--branch-pases=2", "did you mean"), ("--systems=dot", "only tv and")])
def test_compare_lbv_rejects_invalid_option(tiny_corpus, tmp_path, flag, message):
    with pytest.raises(InputError, match=message):
        CompareLbv(data=tiny_corpus.train, out_dir=tmp_path, also=flag).run()


def test_assign_branches_covers_known_languages_with_ten_branches():
    names = {language.name for language in read_language_table().values()}
    assert len(set(assign_branches(names, ROOT / "egs/voxlingua107/conf/lang2branch").values())) == 10

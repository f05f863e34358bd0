import numpy as np
import pytest

from pylbv.metrics.bootstrap import compare_replicates, compute_confidence_interval, compute_replicates
from pylbv.metrics.detection import Trials
from pylbv.metrics.identification import compute_accuracy, compute_cmxe


def make_speaker_scores(speaker_count, utterances_per_speaker, separation=1.5):
    """Return scores, labels and speakers, with most of the noise common to a speaker's utterances."""
    generator = np.random.default_rng(0)
    speakers = np.repeat(np.arange(speaker_count), utterances_per_speaker)
    noise = generator.normal(size=(speaker_count, 4))[speakers] + 0.3 * generator.normal(size=(len(speakers), 4))
    return noise + separation * np.eye(4)[speakers % 4], speakers % 4, speakers


@pytest.mark.parametrize("open_set", [False, True])
def test_compute_replicates_matches_naive_bootstrap(open_set):
    scores, labels, speakers = make_speaker_scores(80, 5)
    generator, naive = np.random.default_rng(1), []
    for _ in range(400):
        rows = (5 * generator.integers(80, size=(80, 1)) + np.arange(5)).ravel()
        drawn = scores[rows], labels[rows]
        naive.append(
            [
                compute_accuracy(*drawn),
                compute_cmxe(*drawn),
                Trials(*drawn, open_set).roc.compute_eer(),
                Trials(*drawn, open_set).compute_cavg(),
            ]
        )
    actual = compute_replicates(Trials(scores, labels, open_set), speakers)
    for metric, expected in zip(["accuracy", "cmxe", "eer", "cavg"], np.transpose(naive), strict=True):
        assert actual[metric].std() == pytest.approx(expected.std(), rel=0.15)
        assert actual[metric].mean() == pytest.approx(expected.mean(), abs=0.2 * expected.std())


def test_compute_replicates_keeps_binomial_interval_when_grouping_speakers():
    scores, labels, speakers = make_speaker_scores(5000, 1)
    expected = compute_accuracy(scores, labels)
    margin = 1.96 * np.sqrt(expected * (1 - expected) / 5000)
    actual = compute_confidence_interval(compute_replicates(Trials(scores, labels), speakers)["accuracy"])
    assert actual == pytest.approx((expected - margin, expected + margin), abs=0.2 * margin)


def test_compare_replicates_detects_gain_despite_overlapping_intervals():
    worse, better = (
        compute_replicates(Trials(values, classes), speaker_ids)["eer"]
        for values, classes, speaker_ids in (make_speaker_scores(80, 5), make_speaker_scores(80, 5, 1.7))
    )
    assert compute_confidence_interval(worse)[0] < compute_confidence_interval(better)[1]
    assert compare_replicates(better, worse).high < 0
    assert compare_replicates(better, worse).p_value < 0.05
    assert compare_replicates(worse, worse) == (0, 0, 1)


def test_compute_replicates_returns_nothing_for_few_speakers():
    scores, labels, speakers = make_speaker_scores(4, 50)
    assert compute_replicates(Trials(scores, labels), speakers) == {}

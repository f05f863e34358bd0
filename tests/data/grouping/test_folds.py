import numpy as np

from pylbv.data.grouping.folds import NEVER_HELD_OUT, assign_speaker_folds


def generate_corpus():
    sizes = np.random.default_rng(0).integers(1, 9, 120)
    speakers = np.repeat([f"speaker{index}" for index in range(120)], sizes)
    return speakers, np.repeat([f"language{index % 6}" for index in range(120)], sizes)


def test_assign_speaker_folds_keeps_speakers_whole_and_balances_languages():
    speakers, labels = generate_corpus()
    folds = assign_speaker_folds(speakers, labels, 5)
    assert all(len(set(folds[speakers == speaker])) == 1 for speaker in set(speakers))
    assert all(np.ptp(np.bincount(folds[labels == label], minlength=5)) <= 3 for label in set(labels))


def test_assign_speaker_folds_ignores_order():
    speakers, labels = generate_corpus()
    order = np.random.default_rng(1).permutation(len(labels))
    assert np.array_equal(
        assign_speaker_folds(speakers[order], labels[order], 5), assign_speaker_folds(speakers, labels, 5)[order]
    )


def test_assign_speaker_folds_keeps_bilingual_speaker_whole():
    folds = assign_speaker_folds(["a", "a", "b", "c"], ["ces", "pol", "ces", "pol"], 2)
    assert folds.tolist() == [0, 0, 1, 1]


def test_assign_speaker_folds_keeps_every_language_trainable():
    speakers = ["a"] * 10 + ["b", "c", "d"]
    labels = np.array(["ces"] * 10 + ["pol", "pol", "rus"])
    folds = assign_speaker_folds(speakers, labels, 5)
    assert all(set(labels[folds != fold]) == set(labels) for fold in range(5))
    assert np.bincount(folds[:10]).tolist() == [2] * 5
    assert folds[-1] == NEVER_HELD_OUT


def test_assign_speaker_folds_varies_with_seed():
    speakers = np.repeat(np.arange(30), np.arange(30) + 10)  # no two have the same size
    folds = [assign_speaker_folds(speakers, speakers % 2, 5, seed) for seed in (0, 1, 2, 1)]
    assert len({tuple(assignment) for assignment in folds}) == 3
    for assignment in folds:
        assert len(set(zip(speakers, assignment, strict=True))) == 30
        assert np.bincount(assignment).min() > 0.8 * len(speakers) / 5

from collections import Counter
from itertools import product

import numpy as np
import pytest

from pylbv.errors import InputError
from pylbv.systems.phones.arcs import NULL, Arcs, build_markov_chain
from pylbv.systems.phones.counts import count_string_ngrams, unpack_counts
from pylbv.systems.phones.lattice import compute_expected_counts
from pylbv.systems.phones.loop import count_phone_loop_ngrams
from pylbv.systems.phones.options import CountingOptions


def count_by_enumeration(paths, order):
    """Return the expected n-gram counts from every path's (symbols, weight)."""
    total, counts = sum(weight for _, weight in paths), Counter()
    for symbols, weight in paths:
        for length in range(1, order + 1):
            for start in range(len(symbols) - length + 1):
                counts[symbols[start : start + length]] += weight / total
    return counts


def enumerate_loop_paths(weights, names, entry_weight):
    frames, phones, states = weights.shape
    paths = Counter({((), None, states - 1): 1.0})  # by the phones so far, the phone and its state
    for frame in range(frames):
        next_paths = Counter()
        for (symbols, phone, state), weight in paths.items():
            if phone is not None:
                for next_state in range(state, min(state + 2, states)):
                    next_paths[symbols, phone, next_state] += weight * weights[frame, phone, next_state]
            if state == states - 1:
                for next_phone in range(phones):
                    next_paths[(*symbols, names[next_phone]), next_phone, 0] += (
                        weight * entry_weight * weights[frame, next_phone, 0]
                    )
        paths = next_paths
    return [(symbols, weight) for (symbols, _, state), weight in paths.items() if state == states - 1]


def draw_posteriors(frames, phones, states):
    flat = np.random.default_rng(frames).dirichlet(np.full(phones * states, 0.5), frames)
    return flat.reshape(frames, phones, states).astype(np.float32)


def test_count_string_ngrams_matches_enumeration(assert_counts):
    symbols = ("a", "A", "a", "A", "ab", "a", "b", "ʃ")
    assert_counts(count_string_ngrams(list(symbols), 4), count_by_enumeration([(symbols, 1)], 4))


def test_count_string_ngrams_codes_are_stable():
    """Saved models depend on them."""
    assert count_string_ngrams(["a", "b"], 2).tolist() == [
        [1568556, 393702, 1],
        [1976737, 6353828, 1],
        [2731810, 2123126, 1],
    ]


@pytest.mark.parametrize(("frames", "states", "scale", "bonus"), [(14, 3, 0.3, 0.5), (10, 2, 1, -1), (6, 1, 0.1, 0)])
def test_count_phone_loop_ngrams_matches_enumeration(assert_counts, frames, states, scale, bonus):
    posteriors = draw_posteriors(frames, 3, states)
    expected = count_by_enumeration(enumerate_loop_paths(posteriors.astype(float) ** scale, "abc", np.exp(bonus)), 4)
    assert_counts(count_phone_loop_ngrams(posteriors, "abc", CountingOptions(4, 1e-7, scale, bonus)), expected)


def test_count_phone_loop_ngrams_prunes_only_rare_ngrams(assert_counts):
    posteriors = draw_posteriors(14, 3, 3)
    expected = count_by_enumeration(enumerate_loop_paths(posteriors.astype(float), "abc", 1), 4)
    pruned = count_phone_loop_ngrams(posteriors, "abc", CountingOptions(4, 0.01, 1, 0))
    assert_counts(pruned, expected, tolerance=0.015)
    assert pruned[:, 2].min() > 0.01
    assert len(pruned) < len(expected) / 2


def test_count_phone_loop_ngrams_merges_pause_phones(assert_counts):
    posteriors = draw_posteriors(9, 3, 3)
    merged = np.stack([posteriors[:, 1], posteriors[:, 0] + posteriors[:, 2]], axis=1)
    expected = count_by_enumeration(enumerate_loop_paths(merged, ["a", "<pause>"], 1), 2)
    assert_counts(count_phone_loop_ngrams(posteriors, ["pau", "a", "int"], CountingOptions(2, 1e-7, 1, 0)), expected)


def test_count_phone_loop_ngrams_is_stable_on_long_one_hot_posteriors(assert_counts):
    spoken = np.random.default_rng(0).integers(4, size=3000)
    posteriors = np.eye(12)[(3 * spoken[:, None] + [0, 1, 1, 2]).ravel()].reshape(-1, 4, 3)
    expected = count_by_enumeration([(tuple("abcd"[phone] for phone in spoken), 1)], 3)
    assert_counts(count_phone_loop_ngrams(posteriors, "abcd", CountingOptions(3, 1e-3, 2, 0)), expected, tolerance=0.01)


@pytest.mark.parametrize("frames", [0, 2])
def test_count_phone_loop_ngrams_gives_no_rows_for_too_few_frames(frames):
    assert count_phone_loop_ngrams(np.full((frames, 2, 3), 1 / 6), "ab", CountingOptions()).shape == (0, 3)


@pytest.mark.parametrize("seed", range(5))
def test_build_markov_chain_counts_match_enumeration(assert_counts, seed):
    """With null and parallel arcs, a dead end, a node that is never reached, and nodes in no order."""
    generator = np.random.default_rng(seed)
    nodes = [0, *(1 + generator.permutation(6))]
    pairs = [(a, b) for i, a in enumerate(nodes) for b, _ in product(nodes[i + 1 : i + 3], range(2))]
    sources, targets = generator.permutation([*pairs, (nodes[2], 7), (8, nodes[3])]).T
    symbols, log_weights = generator.integers(NULL, 2, len(sources)), generator.normal(size=len(sources))

    def enumerate_paths(node):
        if node == nodes[-1]:
            yield (), 1.0
        for arc in np.flatnonzero(sources == node):
            emitted = () if symbols[arc] == NULL else ("ab"[symbols[arc]],)
            yield from (
                (emitted + rest, np.exp(log_weights[arc]) * weight) for rest, weight in enumerate_paths(targets[arc])
            )

    chain = build_markov_chain(Arcs(sources, targets, symbols, log_weights, nodes[-1]))
    assert_counts(
        compute_expected_counts(chain, ["a", "b"], 4, 1e-7), count_by_enumeration(list(enumerate_paths(0)), 4)
    )


@pytest.mark.parametrize("matrix", [np.ones((4, 56)), np.full((2, 3), 0.5), np.full((2, 3), np.nan), np.ones(3)])
def test_unpack_counts_rejects_other_matrices(matrix):
    with pytest.raises(InputError, match="not a matrix of n-gram counts"):
        unpack_counts(matrix)

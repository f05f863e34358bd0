"""A loop of P phones over T frames of posteriors: any phone may follow any, and passes through its S states in order.

A path's weight is the product of its states' posteriors, raised to the acoustic scale, and of exp(bonus) for each
phone. The lattice's nodes are the T + 1 boundaries between frames.
"""

from collections.abc import Sequence

import numpy as np

from pylbv.base.compiling import compile_with_numba
from pylbv.systems.phones.lattice import PRUNING_FRACTION, MarkovChain, compute_expected_counts
from pylbv.systems.phones.options import CountingOptions
from pylbv.systems.phones.pauses import merge_pause_posteriors

_POSTERIOR_FLOOR = 1e-12


def count_phone_loop_ngrams(posteriors: np.ndarray, phones: Sequence[str], options: CountingOptions) -> np.ndarray:
    """Return the matrix of expected n-gram counts under `options`, for (T, P, S) `posteriors` of `phones`."""
    posteriors, symbols = merge_pause_posteriors(posteriors, phones, options.pause_phones)
    chain = build_phone_loop_chain(
        posteriors, options.phone_acoustic_scale, options.phone_entry_bonus, options.ngram_least_count
    )
    return compute_expected_counts(chain, symbols, options.ngram_order, options.ngram_least_count)


def build_phone_loop_chain(
    posteriors: np.ndarray, acoustic_scale: float, entry_bonus: float, min_count: float
) -> MarkovChain:
    """Return the lattice of (T, P, S) `posteriors`, pruned of phones and durations too unlikely to reach `min_count`.

    `acoustic_scale` multiplies the log posteriors, and `entry_bonus` is added to the log weight for each phone.
    """
    weights = np.maximum(posteriors, _POSTERIOR_FLOOR, dtype=np.float32) ** np.float32(acoustic_scale)
    entry_probabilities, exit_probabilities = _run_backward_pass(weights, np.exp(entry_bonus))
    node_posteriors, floor = _run_forward_pass(entry_probabilities, exit_probabilities), PRUNING_FRACTION * min_count
    ranked_phones = np.argsort(-entry_probabilities, axis=1)
    ranked_probabilities = np.take_along_axis(entry_probabilities, ranked_phones, axis=1)
    starts, ranks = np.nonzero(node_posteriors[:-1, None] * ranked_probabilities > floor)
    phones = ranked_phones[starts, ranks]
    emission_probabilities = entry_probabilities[starts, phones]
    floors = floor / (node_posteriors[starts] * emission_probabilities)
    arcs = _find_phone_ends(starts, phones, floors, exit_probabilities)
    emission_offsets = np.searchsorted(starts, np.arange(len(node_posteriors) + 1))
    return MarkovChain(node_posteriors, emission_offsets, phones, emission_probabilities, *arcs)


@compile_with_numba()
def _run_backward_pass(weights: np.ndarray, entry_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the entry and exit probabilities, given all the (T, P, S) state `weights` and each phone's `entry_weight`.

    Entry (T, P) is the probability that a phone starts at a frame, if any does; exit (P, T, S) that a state is left.
    """
    frame_count, phone_count, state_count = weights.shape
    entry_probabilities = np.zeros((frame_count, phone_count), np.float32)
    exit_probabilities = np.zeros((phone_count, frame_count, state_count), np.float32)
    beta, boundary_beta = np.zeros((phone_count, state_count)), 1.0  # backward weights, rescaled per frame
    for frame in range(frame_count - 1, -1, -1):
        for phone in range(phone_count):
            for state in range(state_count):
                exit_beta = beta[phone, state + 1] if state + 1 < state_count else boundary_beta
                total_beta = beta[phone, state] + exit_beta
                exit_probabilities[phone, frame, state] = exit_beta / total_beta if exit_beta > 0 else 0
                beta[phone, state] = weights[frame, phone, state] * total_beta
        beta /= beta.sum()
        total = beta[:, 0].sum()
        if total > 0:
            entry_probabilities[frame] = beta[:, 0] / total
        boundary_beta = entry_weight * total
    return entry_probabilities, exit_probabilities


@compile_with_numba()
def _run_forward_pass(entry_probabilities: np.ndarray, exit_probabilities: np.ndarray) -> np.ndarray:
    """Return the (T + 1,) posterior that each frame boundary lies between two phones."""
    phone_count, frame_count, state_count = exit_probabilities.shape
    node_posteriors, occupancies = np.zeros(frame_count + 1, np.float32), np.zeros((phone_count, state_count))
    node_posteriors[0] = 1
    for frame in range(frame_count):
        for phone in range(phone_count):
            occupancies[phone, 0] += node_posteriors[frame] * entry_probabilities[frame, phone]
            node_posteriors[frame + 1] += _advance_states(occupancies[phone], exit_probabilities[phone, frame])
    return node_posteriors


@compile_with_numba()
def _find_phone_ends(
    starts: np.ndarray, phones: np.ndarray, floors: np.ndarray, exit_probabilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a `MarkovChain`'s arc offsets, targets and probabilities: where each of `phones` ends, given its start.

    `starts` holds their first frames. An end whose probability is not above its entry of `floors` is pruned.
    """
    arc_offsets, occupancies = np.zeros(len(starts) + 1, np.uint32), np.empty(exit_probabilities.shape[2])
    targets = []
    arc_probabilities = []
    for emission in range(len(starts)):
        occupancies[:] = 0
        occupancies[0] = remaining = 1.0
        for frame in range(starts[emission], exit_probabilities.shape[1]):
            probability = _advance_states(occupancies, exit_probabilities[phones[emission], frame])
            if probability > floors[emission]:
                targets.append(np.uint32(frame + 1))
                arc_probabilities.append(np.float32(probability))
            remaining -= probability
            if remaining < floors[emission]:
                break
        arc_offsets[emission + 1] = len(targets)
    return arc_offsets, np.array(targets), np.array(arc_probabilities)


@compile_with_numba()
def _advance_states(occupancies: np.ndarray, exit_probabilities: np.ndarray) -> float:
    """Advance one phone's (S,) state `occupancies` by a frame, in place, and return what exits its last state."""
    inflow = 0.0
    for state in range(len(occupancies)):
        outflow = occupancies[state] * exit_probabilities[state]
        occupancies[state] += inflow - outflow
        inflow = outflow
    return inflow

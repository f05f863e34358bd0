"""Expected n-gram counts over a lattice: the sum over its paths of P(path) times the n-gram's occurrences.

After forward-backward, a lattice of V nodes is a Markov chain. Each of its G emissions is a symbol s at a node v,
and leads along arcs to later nodes w. With m_h(v) the probability of passing v with the history h,

    count(h s) = sum_v m_h(v) P(s | v)        m_hs(w) = sum_v m_h(v) P(s | v) P(w | v, s)

No n-gram is more frequent than its history, so the tree of histories is pruned wherever a count is too small.
"""

from typing import NamedTuple

import numpy as np

from pylbv.base.compiling import compile_with_numba
from pylbv.systems.phones.counts import HASH_MULTIPLIER, encode_ngrams, hash_symbols, pack_counts

PRUNING_FRACTION = 0.03  # of the minimum count; an occurrence is spread over many nodes, so each has a lower floor


class MarkovChain(NamedTuple):
    """A lattice after forward-backward, with its emissions and their A arcs in compressed sparse row form."""

    node_posteriors: np.ndarray  # (V,)
    emission_offsets: np.ndarray  # (V + 1,) a node's emissions are contiguous, the likeliest first
    symbols: np.ndarray  # (G,) indices
    emission_probabilities: np.ndarray  # (G,) P(s | v)
    arc_offsets: np.ndarray  # (G + 1,)
    targets: np.ndarray  # (A,) nodes
    arc_probabilities: np.ndarray  # (A,) P(w | v, s)


def compute_expected_counts(chain: MarkovChain, symbols: list[str], max_order: int, min_count: float) -> np.ndarray:
    """Return the count matrix of the n-grams up to `max_order` that `chain` expects more than `min_count` times.

    `symbols` spells the chain's symbol indices.
    """
    typed = MarkovChain(*(np.asarray(part, np.float32 if part.dtype.kind == "f" else np.uint32) for part in chain))
    hashes, orders, counts = _count_ngrams(*typed, hash_symbols(symbols), max_order, min_count)
    return pack_counts(encode_ngrams(hashes, orders), counts)


@compile_with_numba()
def _count_ngrams(
    node_posteriors: np.ndarray,
    emission_offsets: np.ndarray,
    symbols: np.ndarray,
    emission_probabilities: np.ndarray,
    arc_offsets: np.ndarray,
    targets: np.ndarray,
    arc_probabilities: np.ndarray,
    hashes: np.ndarray,
    max_order: int,
    min_count: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the hashes, orders and expected counts of a `MarkovChain`'s n-grams, searching histories depth first."""
    floor = np.float32(PRUNING_FRACTION * min_count)
    found_hashes = []
    found_orders = []
    found_counts = []
    # The emissions that follow one history, as a linked list for each symbol.
    counts, list_heads = np.zeros(len(hashes)), np.full(len(hashes), -1)
    list_links, weights = np.empty(len(symbols), np.int64), np.empty(len(symbols), np.float32)
    next_masses = np.zeros(len(node_posteriors), np.float32)
    reached_nodes = np.empty(len(node_posteriors) + 1, np.uint32)
    histories = [(np.uint64(0), 1, np.arange(len(node_posteriors)).astype(np.uint32), node_posteriors.copy())]
    while histories:
        history, order, nodes, node_masses = histories.pop()
        for index, node in enumerate(nodes):
            for emission in range(emission_offsets[node], emission_offsets[node + 1]):
                weight, symbol = node_masses[index] * emission_probabilities[emission], symbols[emission]
                if weight <= floor:
                    break
                counts[symbol] += weight
                weights[emission], list_links[emission], list_heads[symbol] = weight, list_heads[symbol], emission
        for symbol in range(len(hashes)):
            count, emission = counts[symbol], list_heads[symbol]
            counts[symbol], list_heads[symbol] = 0, -1
            if count <= min_count:
                continue
            ngram = (history + hashes[symbol]) * HASH_MULTIPLIER
            found_hashes.append(ngram)
            found_orders.append(order)
            found_counts.append(count)
            if order == max_order:
                continue
            reached_count = 0
            while emission >= 0:
                for arc in range(arc_offsets[emission], arc_offsets[emission + 1]):
                    target, mass = targets[arc], weights[emission] * arc_probabilities[arc]
                    reached_nodes[reached_count] = target
                    reached_count += (next_masses[target] == 0) & (mass > 0)
                    next_masses[target] += mass
                emission = list_links[emission]
            next_nodes = reached_nodes[:reached_count].copy()
            histories.append((ngram, order + 1, next_nodes, next_masses[next_nodes]))
            next_masses[next_nodes] = 0
    return np.array(found_hashes), np.array(found_orders), np.array(found_counts)

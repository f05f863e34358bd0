"""Forward-backward over any lattice of V nodes and A arcs, some of which may have no symbol."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from pylbv.base.compiling import compile_with_numba
from pylbv.errors import InputError
from pylbv.systems.phones.lattice import MarkovChain

NULL = -1
_MIN_ARC_POSTERIOR = 1e-8


class Arcs(NamedTuple):
    """A lattice as parallel arrays of its arcs. Paths run from node 0 to `final_node`."""

    sources: np.ndarray  # (A,)
    targets: np.ndarray
    symbols: np.ndarray  # indices, or NULL
    log_weights: np.ndarray
    final_node: int


def build_markov_chain(arcs: Arcs) -> MarkovChain:
    """Convert the lattice `arcs` to a Markov chain by forward-backward, removing null and improbable arcs."""
    node_count = max(arcs.sources.max(), arcs.targets.max(), arcs.final_node) + 1
    permutation = np.argsort(arcs.sources, kind="stable")
    sources, targets, symbols, log_weights = (part[permutation] for part in arcs[:4])
    arc_offsets = np.searchsorted(sources, np.arange(node_count + 1))
    order = _sort_topologically(arc_offsets, targets)
    if len(order) < node_count:
        raise InputError("the lattice has a cycle; give the decoder's output, not its network")
    node_posteriors, arc_probabilities = _run_forward_backward(
        order, arc_offsets, targets, log_weights, arcs.final_node
    )
    if not node_posteriors[arcs.final_node] > 0:
        raise InputError("no path leads from the lattice's start to its end; decode it again")

    is_likely = node_posteriors[sources] * arc_probabilities > _MIN_ARC_POSTERIOR
    is_null, is_emitting = is_likely & (symbols == NULL), is_likely & (symbols != NULL)
    null_transitions = csr_array(
        (arc_probabilities[is_null], (sources[is_null], targets[is_null])), (node_count, node_count)
    )
    # The epsilon closure: the probability that a path at one node passes another before its next symbol.
    closure = eye_array(node_count, format="csr")
    while null_transitions.nnz:
        closure, null_transitions = closure + closure @ null_transitions, null_transitions @ null_transitions

    # The arcs of one symbol from one node are one emission.
    (starts, emitted), emission = np.unique([sources[is_emitting], symbols[is_emitting]], axis=1, return_inverse=True)
    totals = np.bincount(emission, arc_probabilities[is_emitting])
    transitions = csr_array(
        (arc_probabilities[is_emitting] / totals[emission], (emission, targets[is_emitting])), (len(totals), node_count)
    )
    transitions = transitions @ closure
    permutation = np.lexsort((-totals, starts))
    transitions = transitions[permutation]
    emission_offsets = np.searchsorted(starts, np.arange(node_count + 1))
    chain_arcs = transitions.indptr, transitions.indices, transitions.data
    return MarkovChain(node_posteriors, emission_offsets, emitted[permutation], totals[permutation], *chain_arcs)


@compile_with_numba()
def _sort_topologically(arc_offsets: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the nodes in topological order, omitting those on and after any cycle.

    The arcs that leave node v end at `targets[arc_offsets[v] : arc_offsets[v + 1]]`.
    """
    in_degrees = np.bincount(targets, minlength=len(arc_offsets) - 1)
    order, position = list(np.flatnonzero(in_degrees == 0)), 0
    while position < len(order):
        for target in targets[arc_offsets[order[position]] : arc_offsets[order[position] + 1]]:
            in_degrees[target] -= 1
            if in_degrees[target] == 0:
                order.append(target)
        position += 1
    return np.array(order)


@compile_with_numba()
def _run_forward_backward(
    order: np.ndarray, arc_offsets: np.ndarray, targets: np.ndarray, log_weights: np.ndarray, final_node: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (V,) node posteriors and (A,) arc posteriors given their source, for nodes in topological `order`."""
    log_beta = np.full(len(order), -np.inf)
    node_posteriors, arc_probabilities = np.zeros(len(order)), np.zeros(len(targets))
    log_beta[final_node], node_posteriors[0] = 0, 1
    for node in order[::-1]:
        for arc in range(arc_offsets[node], arc_offsets[node + 1]):
            log_beta[node] = np.logaddexp(log_beta[node], log_weights[arc] + log_beta[targets[arc]])
    for node in order:
        if log_beta[node] > -np.inf:
            for arc in range(arc_offsets[node], arc_offsets[node + 1]):
                arc_probabilities[arc] = np.exp(log_weights[arc] + log_beta[targets[arc]] - log_beta[node])
                node_posteriors[targets[arc]] += node_posteriors[node] * arc_probabilities[arc]
    return node_posteriors, arc_probabilities

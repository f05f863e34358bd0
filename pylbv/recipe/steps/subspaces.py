"""Train the total variability subspace, or one subspace for each branch: the same EM, on different statistics."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from pylbv.errors import InputError, format_truncated_list
from pylbv.recipe.resume.checkpoints import Checkpoints
from pylbv.recipe.steps.accumulation import Accumulator
from pylbv.recipe.steps.gmms import group_by_branch
from pylbv.systems.gmm.mixture import BranchGmms, Gmm
from pylbv.systems.ivector import estimation
from pylbv.systems.ivector.estimation import SubspacePrior
from pylbv.systems.ivector.options import (
    PUBLISHED_RANK,
    BranchSubspaceOptions,
    SubspaceOptions,
    choose_tv_iteration_count,
)
from pylbv.systems.ivector.subspace import IvectorExtractor, Subspace

log = logging.getLogger(__name__)

_APPROXIMATE_ITERATIONS = 2
EmState = tuple[Subspace, SubspacePrior | None]


def train_tv_extractor(
    ubm: Gmm, accumulator: Accumulator, options: SubspaceOptions, checkpoints: Checkpoints, seed: int = 0
) -> IvectorExtractor:
    """Train the total variability extractor of `ubm` on the Baum-Welch statistics of `accumulator`.

    `options` sets the rank and the number of EM iterations, which are saved in `checkpoints`.
    """
    keys = list(accumulator.archive)
    if len(keys) < 2:
        raise InputError(
            f"{accumulator.rspecifier} has {len(keys)} utterance(s); a subspace needs at least 2, so segment long ones"
        )
    rank = min(options.choose_rank(len(keys)), ubm.means.size)
    requested = options.ivector_dim or PUBLISHED_RANK
    if rank < requested:
        log.info("Using rank %d, not %d: %d utterances and this UBM support no more", rank, requested, len(keys))
    untrained = IvectorExtractor(BranchGmms.of_ubm(ubm), (), options.posterior_scale)
    initialise = partial(_initialise_randomly, ubm, rank, seed)
    iterations = choose_tv_iteration_count(options.tv_passes, len(keys), len(ubm.weights))
    subspace = _train_subspace(untrained, accumulator, keys, initialise, iterations, checkpoints, "tv")
    return replace(untrained, subspaces=(subspace,)).rotate_for_quantisation()


def train_branch_subspaces(
    gmms: BranchGmms,
    tv: IvectorExtractor,
    accumulator: Accumulator,
    utt2branch: Mapping[str, str],
    options: BranchSubspaceOptions,
    tv_iterations: int | None,
    checkpoints: Checkpoints,
    seed: int = 0,
) -> IvectorExtractor:
    """Train the LBV extractor: a subspace for each of `gmms`, on the statistics that `utt2branch` assigns to it.

    Each has the rank of `tv`, which is also its initial value and prior unless `options.branch_start` is "scratch".
    `tv_iterations` is --tv-passes, from which the branches' iteration counts are derived.
    """
    if len(tv.subspaces) > 1 or (tv.gmms.ubm.variances.tobytes() != gmms.ubm.variances.tobytes()):
        raise InputError("the TV extractor and the branch GMMs come from different UBMs; make both from the same one")
    keys_by_branch = group_by_branch(accumulator.archive, utt2branch)
    tv_subspace = tv.subspaces[0].to_exact()
    tv_iterations = choose_tv_iteration_count(tv_iterations, len(accumulator.archive), len(tv_subspace.loadings))

    def initialise() -> EmState:
        if options.branch_start == "scratch":
            return _initialise_randomly(gmms.ubm, tv_subspace.rank, seed)
        return tv_subspace, SubspacePrior.from_subspace(tv_subspace, options.branch_relevance * tv.posterior_scale)

    small_branches = [name for name in keys_by_branch if len(keys_by_branch[name]) < tv_subspace.rank]
    if options.branch_start == "scratch" and small_branches:
        log.warning(
            "A subspace of rank %d will overfit the few utterances of %s, so lbv is unlikely to beat tv; "
            "add speech, lower --ivector-dim, or give --branch-start tv",
            tv_subspace.rank,
            format_truncated_list(small_branches),
        )
    subspaces = []
    for number, branch in enumerate(gmms.branches, 1):
        keys = keys_by_branch.get(branch)
        if not keys:
            raise InputError(f"{accumulator.rspecifier} has no utterance of {branch}; use the GMMs' utt2branch")
        log.info("Branch %d of %d: %s, %d utterances", number, len(gmms.branches), branch, len(keys))
        untrained = IvectorExtractor(gmms.select_branch(branch), (), tv.posterior_scale)
        iterations = options.choose_iteration_count(tv_iterations, len(keys) / tv_subspace.rank)
        subspace = _train_subspace(untrained, accumulator, keys, initialise, iterations, checkpoints, f"branch{number}")
        subspaces.append(subspace)
    # A training utterance's factor is longest in the branch that was trained on it, and a new utterance's is not.
    # Unless they are normalised, the lengths leak the labels into the cross-validated scores.
    extractor = IvectorExtractor(gmms, tuple(subspaces), tv.posterior_scale, is_length_normalised=True)
    return extractor.rotate_for_quantisation()


def _train_subspace(
    untrained: IvectorExtractor,
    accumulator: Accumulator,
    keys: Sequence[str],
    initialise: Callable[[], EmState],
    iterations: int,
    checkpoints: Checkpoints,
    checkpoint_name: str,
) -> Subspace:
    """Run `iterations` of EM from `initialise()` on the utterances `keys`, and return the subspace.

    `untrained` supplies the GMM and the posterior scale. Without a prior, the first iterations are approximate.
    """

    def run_iteration(state: EmState, iteration: int) -> EmState:
        subspace, prior = state
        if not (prior or untrained.gmms.ubm.is_exact) and iteration <= min(_APPROXIMATE_ITERATIONS, iterations - 1):
            log.info("Iteration %d is approximate", iteration)
            batches = accumulator.read_whitened_batches(untrained, keys)
            return estimation.run_approximate_em_iteration(subspace, untrained.gmms.weights[0], batches), None
        # The subspace is not copied, so that the branches share the cached Gram table of TV.
        accumulated = accumulator.accumulate_statistics(replace(untrained, subspaces=(subspace,)), keys)
        objective = accumulated.log_evidence + (prior.compute_log_density(subspace) if prior else 0)
        log.info("Iteration %d: objective %.4f per frame", iteration, objective / accumulated.frame_count)
        return estimation.update_subspace(accumulated, prior)

    return checkpoints.run_iterations(checkpoint_name, initialise, run_iteration, iterations)[0]


def _initialise_randomly(ubm: Gmm, rank: int, seed: int) -> EmState:
    """Return the initial EM state for `ubm`: a subspace of `rank` drawn with `seed`, and no prior."""
    gaussian_count, dimensions = ubm.means.shape
    return estimation.create_random_subspace(gaussian_count, dimensions, rank, seed), None

"""Train the UBM, and adapt the branch GMMs from it."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np

from pylbv.base.progress import track_progress
from pylbv.errors import InputError, format_truncated_list
from pylbv.kaldi.archives import Archive
from pylbv.recipe.resume.checkpoints import Checkpoints
from pylbv.recipe.steps.accumulation import Accumulator
from pylbv.systems.gmm import estimation, selection
from pylbv.systems.gmm.mixture import BranchGmms, Gmm
from pylbv.systems.gmm.options import PUBLISHED_GAUSSIAN_COUNT, BranchGmmOptions, BranchStart, UbmOptions

log = logging.getLogger(__name__)

_MIN_FRAMES = 200


def train_ubm(accumulator: Accumulator, options: UbmOptions, checkpoints: Checkpoints, seed: int) -> Gmm:
    """Train a UBM under `options` and `seed` on the features of `accumulator`, saving iterations in `checkpoints`.

    A large UBM then gets shortlists, and one with an acoustic scale below 1 gets its mean correction.
    """
    frame_count = _count_frames(accumulator)
    gaussian_count = options.choose_gaussian_count(frame_count)
    requested = options.num_gauss or PUBLISHED_GAUSSIAN_COUNT
    if gaussian_count < requested:
        level = logging.WARNING if options.num_gauss else logging.INFO
        log.log(level, "Using %d Gaussians, not %d, for only %d voiced frames", gaussian_count, requested, frame_count)

    def initialise_ubm() -> Gmm:
        sample_size = estimation.SPLITTING_FRAMES_PER_GAUSSIAN * max(gaussian_count, 64)
        sample = _sample_frames(accumulator.archive, max(1, frame_count // sample_size))
        return replace(estimation.train_gmm_by_splitting(sample, gaussian_count, seed), beam=options.posterior_beam)

    run_iteration = partial(_run_em_iteration, accumulator, list(accumulator.archive), None)
    ubm = checkpoints.run_iterations("ubm", initialise_ubm, run_iteration, options.ubm_passes)
    scaled = replace(ubm, acoustic_scale=options.ubm_acoustic_scale)
    if selection.needs_shortlists(scaled):
        stride = max(1, frame_count // selection.SAMPLE_FRAMES)
        scaled = selection.train_shortlists(scaled, _sample_frames(accumulator.archive, stride))
    if options.ubm_acoustic_scale == 1:
        return scaled
    statistics = accumulator.accumulate_statistics(scaled, list(accumulator.archive))
    return estimation.estimate_mean_correction(scaled, statistics)


def train_branch_gmms(
    ubm: Gmm,
    accumulator: Accumulator,
    utt2branch: Mapping[str, str],
    options: BranchGmmOptions,
    start: BranchStart,
    checkpoints: Checkpoints,
) -> BranchGmms:
    """Return a GMM for each branch of `utt2branch`, adapted from `ubm` on the features of `accumulator`.

    `options` selects one MAP step of the weights and means, or EM iterations that also update the variances and are
    saved in `checkpoints`. EM has the UBM as its prior with any `start`: without one, a small branch's GMM overfits
    its training utterances, which leaks their labels into cross-validation.
    """
    keys_by_branch = group_by_branch(accumulator.archive, utt2branch)
    if not keys_by_branch:
        raise InputError(f"no utterance of {accumulator.rspecifier} has a branch; give a table of these utterances")
    frame_counts = {}
    for branch, keys in keys_by_branch.items():
        frame_counts[branch] = sum(accumulator.archive.shape(key)[0] for key in keys)
        log.info("%s: %d utterances, %d frames", branch, len(keys), frame_counts[branch])
        if not frame_counts[branch]:
            raise InputError(f"{accumulator.rspecifier} has no frames of {branch}; add speech, or omit that branch")
    iterations = options.choose_iteration_count(start, median(frame_counts.values()) / len(ubm.weights))
    if not iterations:
        statistics = {
            branch: accumulator.accumulate_statistics(ubm.unscaled, keys)
            for branch, keys in track_progress(keys_by_branch.items())
        }
        return estimation.map_adapt_ubm(ubm, statistics, options.gmm_relevance)

    prior = estimation.compute_prior_statistics(ubm, options.gmm_relevance * len(ubm.weights))
    gmms = []
    for number, keys in enumerate(keys_by_branch.values(), 1):
        run_iteration = partial(_run_em_iteration, accumulator, keys, prior)
        gmms.append(checkpoints.run_iterations(f"branch{number}", lambda: ubm.unscaled, run_iteration, iterations))
    parameters = zip(*((gmm.weights, gmm.means, gmm.variances) for gmm in gmms), strict=True)
    return BranchGmms(ubm, tuple(keys_by_branch), *map(np.stack, parameters))


def group_by_branch(keys: Iterable[str], utt2branch: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the `keys` of each branch of `utt2branch`, with the branches sorted. Other keys are left out."""
    keys_by_branch: dict[str, list[str]] = {}
    for key in filter(utt2branch.__contains__, keys):
        keys_by_branch.setdefault(utt2branch[key], []).append(key)
    return dict(sorted(keys_by_branch.items()))


def _run_em_iteration(
    accumulator: Accumulator, keys: Sequence[str], prior: estimation.GmmStatistics | None, gmm: Gmm, iteration: int
) -> Gmm:
    """Return `gmm` after one EM iteration on the utterances `keys`, with the `prior` statistics added if given."""
    statistics = accumulator.accumulate_statistics(gmm, keys)
    log_likelihood = statistics.log_likelihood / statistics.frame_count
    log.info("Iteration %d: log-likelihood %.4f per frame", iteration, log_likelihood)
    return estimation.update_gmm(gmm, statistics + prior if prior else statistics)


def _count_frames(accumulator: Accumulator) -> int:
    """Return the number of frames in the archive of `accumulator`, rejecting mixed widths and too few frames."""
    shapes = {key: accumulator.archive.shape(key) for key in accumulator.archive}
    shapes = {key: shape for key, shape in shapes.items() if shape[0]}
    key_by_width = {shape[1:]: key for key, shape in shapes.items()}
    if len(key_by_width) > 1 or () in key_by_width:
        found = format_truncated_list(f"'{key}' has shape {shapes[key]}" for key in key_by_width.values())
        raise InputError(f"{accumulator.rspecifier}: {found}; give matrices of one width, all made in the same way")
    frame_count = sum(shape[0] for shape in shapes.values())
    if frame_count < _MIN_FRAMES:
        raise InputError(
            f"{accumulator.rspecifier} has only {frame_count} voiced frames, too little to train on; "
            "add speech (at least minutes for each language), or check the VAD settings"
        )
    return frame_count


def _sample_frames(features: Archive, stride: int) -> np.ndarray:
    """Return every `stride`th frame of `features`, counting across utterances."""
    sampled, frame_count = [], 0
    for frames in filter(len, features.values()):
        sampled.append(frames[-frame_count % stride :: stride].astype(np.float32))
        frame_count += len(frames)
    return np.concatenate(sampled)

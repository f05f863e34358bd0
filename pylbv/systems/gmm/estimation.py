"""EM for the UBM, and EM or MAP adaptation for the branch GMMs. Statistics add across blocks, threads and jobs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pylbv.base.threads import parallel_map
from pylbv.systems.gmm.mixture import BranchGmms, Gmm, compute_moments

_CHUNK_FRAMES = 1 << 14  # summed in float32 by one thread; chunks are added in float64
_VARIANCE_FLOOR = 1e-3  # as a fraction of the data's variance
_MIN_OCCUPANCY = 3.0  # a Gaussian with fewer frames keeps its mean and variance
_SPLIT_DEVIATIONS = 0.8  # the two halves of a normal distribution have their means this far from its centre
_ITERATIONS_PER_SPLIT = 5
SPLITTING_FRAMES_PER_GAUSSIAN = 250


@dataclass(frozen=True, eq=False)
class GmmStatistics:
    """The sufficient statistics of some frames under a GMM, and their total log-likelihood."""

    moments: np.ndarray  # (C, 1 + 2D) posterior-weighted sums of [1, x, x^2]
    log_likelihood: float

    def __add__(self, other: GmmStatistics) -> GmmStatistics:
        return GmmStatistics(self.moments + other.moments, self.log_likelihood + other.log_likelihood)

    @property
    def frame_count(self) -> float:
        return float(self.moments[:, 0].sum())


def accumulate_gmm_statistics(gmm: Gmm, utterances: Iterable[np.ndarray]) -> GmmStatistics:
    """Return the sufficient statistics under `gmm` of `utterances`, (T, D) matrices of any length (the E step)."""
    shape = gmm.projection.T.shape

    def accumulate_chunk(frames: np.ndarray) -> GmmStatistics:
        statistics = np.zeros(shape, np.float32)
        return GmmStatistics(statistics, gmm.accumulate_frames(frames, statistics[None]))

    return sum(parallel_map(accumulate_chunk, _rechunk_frames(utterances)), GmmStatistics(np.zeros(shape), 0.0))


def update_gmm(gmm: Gmm, statistics: GmmStatistics) -> Gmm:
    """Return `gmm` with its weights, means and floored variances re-estimated from `statistics` (the M step)."""
    counts = np.maximum(statistics.moments[:, :1], 1e-6)
    means, squares = np.hsplit(statistics.moments[:, 1:] / counts, 2)
    overall_mean, overall_square = np.split(statistics.moments[:, 1:].sum(axis=0) / statistics.frame_count, 2)
    floor = _VARIANCE_FLOOR * np.maximum(overall_square - overall_mean**2, 1e-3 * overall_square + 1e-6)
    has_enough_frames = counts >= _MIN_OCCUPANCY
    return replace(
        gmm,
        weights=(counts[:, 0] / counts.sum()).astype(np.float32),
        means=np.where(has_enough_frames, means, gmm.means).astype(np.float32),
        variances=np.where(has_enough_frames, np.maximum(squares - means**2, floor), gmm.variances).astype(np.float32),
    )


def estimate_mean_correction(gmm: Gmm, statistics: GmmStatistics) -> Gmm:
    """Return `gmm` with the `mean_correction` that centres its first-order statistics on zero.

    `statistics` must have been accumulated under the acoustic scale of `gmm`.
    """
    return replace(gmm, mean_correction=update_gmm(gmm, statistics).means - gmm.means)


def train_gmm_by_splitting(sample: np.ndarray, gaussian_count: int, seed: int = 0) -> Gmm:
    """Train a GMM of `gaussian_count` Gaussians on the (T, D) `sample`, alternating Gaussian splitting and EM.

    The smaller intermediate mixtures are trained on a subsample. `seed` determines the directions of the splits.
    """
    generator = np.random.default_rng(seed)
    standard_normal = Gmm(np.ones(1), np.zeros((1, sample.shape[1])), np.ones((1, sample.shape[1])))
    global_moments = compute_moments(_subsample_frames(sample, 64)).sum(axis=0, dtype=np.float64)
    gmm = update_gmm(standard_normal, GmmStatistics(global_moments[None], 0.0))
    while len(gmm.weights) < gaussian_count:
        gmm = _split_gaussians(gmm, min(2 * len(gmm.weights), gaussian_count), generator)
        frames = _subsample_frames(sample, max(len(gmm.weights), 64))
        for _ in range(_ITERATIONS_PER_SPLIT):
            gmm = update_gmm(gmm, accumulate_gmm_statistics(gmm, [frames]))
    return gmm


def map_adapt_ubm(ubm: Gmm, branch_statistics: dict[str, GmmStatistics], relevance: float) -> BranchGmms:
    """MAP-adapt the weights and means of `ubm` to each of `branch_statistics`.

    `relevance` is the relevance factor: the number of frames per Gaussian that the UBM counts as.
    """
    gaussian_count, dimensions = ubm.means.shape
    statistics = np.stack([branch.moments for branch in branch_statistics.values()])
    counts, first_order = statistics[..., :1], statistics[..., 1 : 1 + dimensions]
    weights = counts[..., 0] + relevance * gaussian_count * ubm.weights
    weights /= weights.sum(axis=1, keepdims=True)
    means = (first_order + relevance * ubm.means) / (counts + relevance)
    return BranchGmms(ubm, tuple(branch_statistics), weights.astype(np.float32), means.astype(np.float32))


def compute_prior_statistics(gmm: Gmm, frame_count: float) -> GmmStatistics:
    """Return the expected statistics of `frame_count` frames drawn from `gmm`.

    Adding them to observed statistics turns the M step into a MAP estimate.
    """
    means = gmm.means.astype(np.float64)
    expected = np.hstack([np.ones((len(means), 1)), means, gmm.variances + means**2])
    return GmmStatistics(frame_count * gmm.weights[:, None] * expected, 0.0)


def _split_gaussians(gmm: Gmm, gaussian_count: int, generator: np.random.Generator) -> Gmm:
    """Split the heaviest Gaussian of `gmm` along a random direction, until there are `gaussian_count`."""
    weights, means, variances = list(gmm.weights), list(gmm.means), list(gmm.variances)
    while len(weights) < gaussian_count:
        heaviest = int(np.argmax(weights))
        direction = generator.standard_normal(gmm.means.shape[1])
        step = _SPLIT_DEVIATIONS * np.sqrt(variances[heaviest]) * direction / np.linalg.norm(direction)
        weights[heaviest] /= 2
        weights.append(weights[heaviest])
        means.append(means[heaviest] + step)
        means[heaviest] = means[heaviest] - step
        variances.append(variances[heaviest])
    return Gmm(np.array(weights, np.float32), np.array(means, np.float32), np.array(variances, np.float32))


def _subsample_frames(sample: np.ndarray, gaussian_count: int) -> np.ndarray:
    """Return as many evenly spaced frames of `sample` as a GMM of `gaussian_count` Gaussians needs."""
    return sample[:: max(1, len(sample) // (SPLITTING_FRAMES_PER_GAUSSIAN * gaussian_count))]


def _rechunk_frames(utterances: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the frames of `utterances` regrouped into matrices of about `_CHUNK_FRAMES` rows."""
    pending: list[np.ndarray] = []
    pending_frame_count = 0
    for frames in utterances:
        for start in range(0, len(frames), _CHUNK_FRAMES):
            pending.append(frames[start : start + _CHUNK_FRAMES])
            pending_frame_count += len(pending[-1])
            if pending_frame_count >= _CHUNK_FRAMES:
                yield np.concatenate(pending)
                pending, pending_frame_count = [], 0
    if pending:
        yield np.concatenate(pending)

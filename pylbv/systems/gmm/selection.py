"""Train the shortlists for Gaussian selection in a large GMM. C Gaussians, K cells, S Gaussians per shortlist."""

from dataclasses import replace

import numpy as np

from pylbv.systems.gmm.estimation import accumulate_gmm_statistics, train_gmm_by_splitting
from pylbv.systems.gmm.mixture import Gmm, Shortlists, compute_moments

SAMPLE_FRAMES = 200_000
_CELL_COUNT = 64
_SHORTLIST_DIVISOR = 4  # S is C over this
_MAX_GAUSSIANS_WITHOUT_SHORTLISTS = 512  # below this, cells cost nearly the time that they save, and lose more accuracy


def needs_shortlists(gmm: Gmm) -> bool:
    """Return whether `gmm` is large enough to gain from shortlists, and its beam allows them."""
    return len(gmm.weights) > _MAX_GAUSSIANS_WITHOUT_SHORTLISTS and not gmm.is_exact


def train_shortlists(gmm: Gmm, sample: np.ndarray) -> Gmm:
    """Return `gmm` with shortlists: for each cell, the Gaussians of highest occupancy in the (T, D) `sample`."""
    cell_gmm = train_gmm_by_splitting(sample, _CELL_COUNT)
    empty_shortlists = Shortlists(cell_gmm.projection, np.empty((_CELL_COUNT, 0), np.intp))
    blocks = np.array_split(sample, _CELL_COUNT)
    cells = np.concatenate([empty_shortlists.assign_cells(compute_moments(block)) for block in blocks])
    # A cell that few frames reach lists the Gaussians that are nearest to its centre.
    centre_log_likelihoods = compute_moments(cell_gmm.means) @ gmm.projection
    cell_statistics = (accumulate_gmm_statistics(gmm, [sample[cells == cell]]) for cell in range(_CELL_COUNT))
    occupancies = np.array([statistics.moments[:, 0] for statistics in cell_statistics])
    shortlist_size = len(gmm.weights) // _SHORTLIST_DIVISOR
    gaussian_indices = np.sort(np.lexsort((centre_log_likelihoods, occupancies))[:, -shortlist_size:])
    return replace(gmm, shortlists=replace(empty_shortlists, gaussian_indices=gaussian_indices))

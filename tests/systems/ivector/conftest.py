import numpy as np
import pytest

from pylbv.systems.ivector.subspace import Subspace, WhitenedStatistics


@pytest.fixture
def simulate():
    """Return a function that draws a subspace of 12 Gaussians in 4 dimensions, and statistics from its model."""

    def draw_statistics(utterances, rank=3, frames=200, seed=0):
        generator = np.random.default_rng(seed)
        loadings = generator.normal(0, 0.3, (12, 4, rank))
        counts = frames * generator.dirichlet(np.ones(12), utterances) * (generator.random((utterances, 12)) > 0.2)
        shifts = np.einsum("cdr,ur->ucd", loadings, generator.standard_normal((utterances, rank)))
        first_order = generator.normal(counts[..., None] * shifts, np.sqrt(counts[..., None])).reshape(utterances, -1)
        return Subspace(loadings.astype(np.float32)), WhitenedStatistics(
            counts.astype(np.float32), first_order.astype(np.float32)
        )

    return draw_statistics


@pytest.fixture
def naive_posteriors():
    """Return a function for eq. 6 in float64: the factors' posterior means and covariances."""

    def compute_posteriors(subspace, statistics):
        loadings = subspace.loadings.astype(float)
        precisions = np.eye(subspace.rank) + np.tensordot(statistics.counts, loadings.mT @ loadings, 1)
        covariances = np.linalg.inv(precisions)
        return np.einsum("urs,us->ur", covariances, statistics.first_order @ np.vstack(loadings)), covariances

    return compute_posteriors

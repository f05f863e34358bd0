import numpy as np
import pytest
from scipy.stats import norm

from pylbv.systems.gmm.mixture import Gmm


@pytest.fixture
def ubm():
    """Overlapping Gaussians. There are eleven, so that the kernel's vectors have padding."""
    generator = np.random.default_rng(0)
    parts = generator.dirichlet(np.full(11, 5)), generator.normal(0, 2, (11, 3)), generator.uniform(0.5, 2, (11, 3))
    return Gmm(*(part.astype(np.float32) for part in parts))


@pytest.fixture
def draw_frames():
    def draw_from_gmm(gmm, frame_count):
        generator = np.random.default_rng(frame_count)
        components = generator.choice(len(gmm.weights), frame_count, p=gmm.weights)
        return generator.normal(gmm.means[components], np.sqrt(gmm.variances[components])).astype(np.float32)

    return draw_from_gmm


@pytest.fixture
def compute_log_joint():
    """Return a function that computes (T, C) log(weight * density) in float64."""

    def compute_naively(gmm, frames):
        densities = norm.logpdf(frames[:, None].astype(float), gmm.means, np.sqrt(gmm.variances, dtype=float))
        return np.log(gmm.weights, dtype=float) + densities.sum(axis=2)

    return compute_naively


@pytest.fixture
def no_pruning(ubm):
    object.__setattr__(ubm, "beam", 1e6)

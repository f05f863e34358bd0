"""Settings of the UBM and the branch GMMs."""

from dataclasses import dataclass
from typing import Any, Literal

from pylbv.base.options import option

EXACT_BEAM = 10.0
PUBLISHED_GAUSSIAN_COUNT = 1024
_MIN_GAUSSIANS = 8
_TARGET_FRAMES_PER_GAUSSIAN = 2400
_MIN_FRAMES_PER_GAUSSIAN = 25
_BRANCH_EM_ITERATIONS = 4

BranchStart = Literal["tv", "scratch"]


def declare_branch_start_option() -> Any:
    """Return the dataclass field of --branch-start, which several steps take."""
    return option(
        "tv", "adapt each branch's subspace from TV; or, as the paper does, train it as TV's is, under a separate GMM"
    )


@dataclass(frozen=True)
class UbmOptions:
    """The universal background model."""

    num_gauss: int | None = option(
        None,
        f"Gaussians; if unset, the papers' {PUBLISHED_GAUSSIAN_COUNT}, or fewer on little data",
        at_least=1,
        at_most=16384,
    )
    ubm_passes: int = option(3, "EM iterations over all the data, after initialising the UBM on a sample", at_least=0)
    ubm_acoustic_scale: float = option(
        0.5, "scales log-likelihoods in the statistics, for smoother ones; the papers have 1", at_least=0.1, at_most=1
    )
    posterior_beam: float = option(
        5.0,
        f"nats below a frame's best Gaussian past which others are pruned; from {EXACT_BEAM:g}, there are also "
        "no shortlists, quantised precisions or approximate EM iterations",
        at_least=1,
    )

    def choose_gaussian_count(self, frame_count: int) -> int:
        """Return the UBM's size for `frame_count` voiced frames; `num_gauss` is lowered only if it is inestimable."""
        if self.num_gauss:
            return max(1, min(self.num_gauss, frame_count // _MIN_FRAMES_PER_GAUSSIAN))
        return min(PUBLISHED_GAUSSIAN_COUNT, max(_MIN_GAUSSIANS, frame_count // _TARGET_FRAMES_PER_GAUSSIAN))


@dataclass(frozen=True)
class BranchGmmOptions:
    """The branch GMMs."""

    gmm_relevance: float = option(
        200.0, "MAP relevance factor: frames of a branch that move a Gaussian halfway from the UBM", at_least=0.001
    )
    branch_gmm_passes: int | None = option(
        None,
        "EM iterations, which give each branch separate variances and posteriors; 0 shares the UBM's; "
        f"if unset, {_BRANCH_EM_ITERATIONS} from scratch or if most branches have enough frames, and otherwise 0",
        at_least=0,
    )

    def choose_iteration_count(self, start: BranchStart, frames_per_gaussian: float) -> int:
        """Return the number of EM iterations (0 for MAP only), given `start` and the median `frames_per_gaussian`."""
        if self.branch_gmm_passes is not None:
            return self.branch_gmm_passes
        return _BRANCH_EM_ITERATIONS if start == "scratch" or frames_per_gaussian >= _TARGET_FRAMES_PER_GAUSSIAN else 0

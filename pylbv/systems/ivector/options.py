"""Settings of the total variability subspace and the branch subspaces."""

from dataclasses import dataclass
from typing import Any

from pylbv.base.options import option
from pylbv.systems.gmm.options import PUBLISHED_GAUSSIAN_COUNT, BranchStart, declare_branch_start_option

PUBLISHED_RANK = 400
MAX_RANK = 2000
_MIN_RANK = 10
_UTTERANCES_PER_DIMENSION = 10


def declare_tv_passes_option() -> Any:
    """Return the dataclass field of --tv-passes, which several steps take."""
    return option(
        None,
        "EM iterations of a randomly initialised subspace, such as TV's; if unset, 4, or 3 on little data",
        at_least=1,
    )


def choose_tv_iteration_count(requested: int | None, utterance_count: int, gaussian_count: int) -> int:
    """Return `requested` or, if it is None, the number of EM iterations for a randomly initialised subspace.

    If `utterance_count` and `gaussian_count` are both small, there is little speech and a fourth iteration overfits.
    """
    has_little_data = (
        utterance_count < PUBLISHED_RANK * _UTTERANCES_PER_DIMENSION and gaussian_count <= PUBLISHED_GAUSSIAN_COUNT // 2
    )
    return requested or (3 if has_little_data else 4)


@dataclass(frozen=True)
class SubspaceOptions:
    """The total variability subspace."""

    ivector_dim: int | None = option(
        None,
        f"rank of each subspace; if unset, the papers' {PUBLISHED_RANK}, or less on little data",
        at_least=1,
        at_most=MAX_RANK,
    )
    tv_passes: int | None = declare_tv_passes_option()
    posterior_scale: float = option(
        0.2, "observations that a frame counts as, since SDC frames overlap; the paper has 1", at_least=0.01, at_most=1
    )

    def choose_rank(self, utterance_count: int) -> int:
        """Return `ivector_dim` or, if it is unset, the rank that `utterance_count` training utterances support."""
        return self.ivector_dim or min(PUBLISHED_RANK, max(_MIN_RANK, utterance_count // _UTTERANCES_PER_DIMENSION))


@dataclass(frozen=True)
class BranchSubspaceOptions:
    """The branch subspaces."""

    branch_start: BranchStart = declare_branch_start_option()
    branch_relevance: float = option(
        50.0, "MAP relevance factor: frames per Gaussian that move a subspace halfway from TV", at_least=0.001
    )
    branch_passes: int | None = option(
        None,
        "EM iterations; if unset, as many as TV's from scratch, and otherwise fewer for a small branch",
        at_least=1,
    )

    def choose_iteration_count(self, tv_iterations: int, utterances_per_dimension: float) -> int:
        """Return `branch_passes` or, if unset, `tv_iterations` scaled down for low `utterances_per_dimension`."""
        fraction = 1 if self.branch_start == "scratch" else min(utterances_per_dimension / _UTTERANCES_PER_DIMENSION, 1)
        return self.branch_passes or max(1, int(fraction * tv_iterations))

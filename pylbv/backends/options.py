"""Options for backends and for filtering the development data."""

from dataclasses import dataclass
from typing import Any, Literal

from pylbv.base.options import option

BackendName = Literal["lda", "gb", "dgb", "fbgb", "gmb", "lr", "auto"]
ScoreNorm = Literal["none", "z", "t", "zt", "auto"]


def declare_plain_backend_option() -> Any:
    """Return the dataclass field for --plain-backend, which several programs declare."""
    return option(
        False, "backends, normalisation, filtering and fusion as published: maximum likelihood, with no safeguards"
    )


@dataclass(frozen=True, kw_only=True)
class BackendOptions:
    """Backend. Options that are `auto` or unset are chosen by cross-validation on the development data."""

    backend: BackendName = option(
        "auto",
        "LDA with diagonal Gaussians; the Gaussian, discriminative, fully Bayesian or mixture backend; "
        "or logistic regression",
    )
    score_norm: ScoreNorm = option("auto", "normalisation of the scores before the backend")
    backend_mean_shrinkage: float | None = option(
        None, "0 leaves each target's mean free; 1 ties it to 'its detectors high, the rest low'", at_least=0, at_most=1
    )
    backend_covariance_shrinkage: float | None = option(
        None, "0 keeps the full covariance; 1 leaves one variance per score group", at_least=0, at_most=1
    )
    backend_mixture_size: int = option(2, "Gaussians for each target in the mixture backend", at_least=1, at_most=64)
    plain_backend: bool = declare_plain_backend_option()


@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    """Filtering of the development data."""

    filter_share: float = option(
        0.0,
        "fraction of the development utterances to remove, those with the highest fused target scores; "
        "the backends paper drops 0.09",
        at_least=0,
        at_most=0.5,
    )

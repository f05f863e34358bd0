"""Options for detection decisions and evaluation."""

import math
from dataclasses import dataclass

from pylbv.base.options import option


@dataclass(frozen=True, kw_only=True)
class DecisionOptions:
    """Priors and costs of decisions."""

    target_prior: float = option(0.5, "prior probability of a detector's target language", at_least=1e-6, at_most=0.999)
    oos_prior: float = option(0.2, "prior of out-of-set speech, in an open set", at_least=1e-6, at_most=0.999)
    miss_cost: float = option(1.0, "cost of a miss: rejecting the spoken language", at_least=1e-6, at_most=1e6)
    false_alarm_cost: float = option(1.0, "cost of accepting a non-target language", at_least=1e-6, at_most=1e6)

    @property
    def miss_weight(self) -> float:
        """Cmiss Pt, the weight of the miss rate in the detection cost."""
        return self.miss_cost * self.target_prior

    @property
    def false_alarm_weight(self) -> float:
        """Cfa (1 - Pt), the weight of the false alarm rate in the detection cost."""
        return self.false_alarm_cost * (1 - self.target_prior)

    @property
    def threshold(self) -> float:
        """The Bayes threshold on a log-likelihood ratio."""
        return math.log(self.false_alarm_weight / self.miss_weight)


NIST_DECISIONS = DecisionOptions()


def is_duration(condition: str) -> bool:
    """Return whether `condition` is a number of seconds rather than a name."""
    return condition.replace(".", "", 1).isdecimal()


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """Evaluation."""

    intervals: bool = option(True, "compute 95% confidence intervals by resampling speakers")
    pair_duration: str = option("30", "the duration that selects the worst pairs for all durations' N costs")
    decisions: DecisionOptions = NIST_DECISIONS

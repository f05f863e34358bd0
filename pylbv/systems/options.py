"""Settings of the classifiers."""

from dataclasses import dataclass

from pylbv.base.options import declare_seed_option, option


@dataclass(frozen=True)
class ClassifierOptions:
    """Classifiers. What is left unset is chosen by cross-validation on the training data, folded by speaker."""

    svm_cost: float | None = option(None, "the SVMs' C, for vectors of unit length", at_least=1e-6, at_most=1e4)
    classifier_shrinkage: float | None = option(
        None, "shrinkage of the Gaussian classifier's covariance; 1 makes it a scaled identity", at_least=0, at_most=1
    )
    eigenchannels: int | None = option(
        None, "rank of the channel subspace that dot scoring removes", at_least=1, at_most=1000
    )
    plain_classifier: bool = option(
        False, "classifiers as published: vectors keep their length, SVMs have the hinge loss, and nothing is shrunk"
    )
    classifier_folds: int = option(5, "folds of the cross-validation", at_least=2, at_most=50)
    seed: int = declare_seed_option()

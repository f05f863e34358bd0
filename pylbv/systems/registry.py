"""The subsystems that --systems can name. Each is a front end, an extractor of vectors, and a classifier."""

from importlib import import_module

from pylbv.systems.subsystem import Subsystem

# Each has its entries in a dict SUBSYSTEMS. Every run imports them all, so they import nothing slow.
MODULES = [
    "pylbv.systems.dot",
    "pylbv.systems.supervector",
    "pylbv.systems.phones.subsystem",
    "pylbv.systems.neural.subsystem",
]

SUBSYSTEMS = {
    "tv": Subsystem(needs=("ubm",)),  # the stage scripts list the steps of these two
    "lbv": Subsystem(needs=("ubm", "branches")),
    **{name: entry for module in MODULES for name, entry in import_module(module).SUBSYSTEMS.items()},
}

# Each is a function from Examples and ClassifierOptions to a TrainingMethod; see interfaces.py.
CLASSIFIERS = {
    "svm": "pylbv.systems.classifiers:build_svm_method",
    "gaussian": "pylbv.systems.classifiers:build_gaussian_method",
    "ngram": "pylbv.systems.phones.training:build_ngram_svm_method",
    "parts": "pylbv.systems.neural.training:build_parts_method",
} | {entry.classifier: entry.classifier_method for entry in SUBSYSTEMS.values() if entry.classifier_method}

# The ClassifierOptions that only some classifiers read. A change in one does not retrain the other classifiers.
CLASSIFIER_SPECIFIC_FLAGS = {
    "svm": {"--svm-cost", "--plain-classifier"},
    "gaussian": {"--classifier-shrinkage", "--plain-classifier"},
    "ngram": {"--svm-cost", "--plain-classifier"},
    "parts": {"--classifier-shrinkage"},
    "dot": {"--eigenchannels", "--plain-classifier"},
}

STORED = {kind: cls for entry in SUBSYSTEMS.values() for kind, cls in entry.stored.items()}

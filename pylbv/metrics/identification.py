"""Identification metrics: accuracy, the confusion matrix, multiclass cross-entropy and reliability.

n utterances, K classes. `log_likelihoods` is (n, K), natural logs, known up to a constant in each row;
`labels` is (n,), the column of each utterance's class. Out-of-set speech is a class like any other here.
"""

import numpy as np

_SCORES_PER_BLOCK = 1 << 16


def split_into_row_blocks(scores: np.ndarray) -> list[slice]:
    """Return row slices of `scores` that fit the CPU cache, which makes work on a large table several times faster."""
    step = max(_SCORES_PER_BLOCK // scores.shape[1], 256)
    return [slice(start, start + step) for start in range(0, len(scores), step)]


def compute_log_posteriors(log_likelihoods: np.ndarray) -> np.ndarray:
    """Return the (n, K) log-softmax of `log_likelihoods`: the log posteriors under equal priors."""
    shifted = np.asarray(log_likelihoods, dtype=np.float64) - log_likelihoods.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def compute_correctness(log_likelihoods: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return, per utterance, 1 if its class in `labels` scores highest, 1 / m in a tie of m classes, and else 0."""
    is_best = log_likelihoods == log_likelihoods.max(axis=1, keepdims=True)
    return is_best[np.arange(len(labels)), labels] / np.count_nonzero(is_best, axis=1)


def compute_accuracy(log_likelihoods: np.ndarray, labels: np.ndarray) -> float:
    """Return the fraction of utterances whose class in `labels` scores highest, with fractional credit for ties."""
    return float(compute_correctness(log_likelihoods, labels).mean())


def compute_confusion_matrix(log_likelihoods: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return (K, K) utterance counts, by class in `labels` (row) and predicted class (column). Ties split a count."""
    class_count = log_likelihoods.shape[1]
    rows, best = np.nonzero(log_likelihoods == log_likelihoods.max(axis=1, keepdims=True))
    counts = np.bincount(labels[rows] * class_count + best, 1 / np.bincount(rows)[rows], class_count**2)
    return counts.reshape(class_count, -1)


def compute_log_losses(log_likelihoods: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (n,) log losses in bits: -log2 of the posterior of each utterance's class in `labels`."""
    nats = np.empty(len(labels))
    for rows in split_into_row_blocks(log_likelihoods):
        log_posteriors = compute_log_posteriors(log_likelihoods[rows])
        nats[rows] = 0.0 - np.take_along_axis(log_posteriors, labels[rows, None], axis=1)[:, 0]  # never -0.0
    return nats / np.log(2)


def compute_balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Return (n,) weights that sum to 1 and give an equal total to every class that occurs in `labels`."""
    counts = np.bincount(labels)
    return 1 / (counts[labels] * np.count_nonzero(counts))


def compute_cmxe(log_likelihoods: np.ndarray, labels: np.ndarray) -> float:
    """Return the class-averaged cross-entropy of `log_likelihoods` in bits. Uninformative scores give log2 K."""
    return float(compute_log_losses(log_likelihoods, labels) @ compute_balanced_weights(labels))


def compute_reliability_curve(log_likelihoods: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean confidence and the accuracy of `log_likelihoods` in quantile bins of confidence, (bins, 2)."""
    bin_count = min(max(len(labels) // 25, 2), 10)  # smaller bins show only noise
    confidence = 2 ** -compute_log_losses(log_likelihoods, log_likelihoods.argmax(axis=1))
    edges = np.quantile(confidence, np.arange(1, bin_count) / bin_count)
    _, bin_indices, sizes = np.unique(np.searchsorted(edges, confidence), return_inverse=True, return_counts=True)
    correctness = compute_correctness(log_likelihoods, labels)
    return np.column_stack([np.bincount(bin_indices, values) / sizes for values in (confidence, correctness)])

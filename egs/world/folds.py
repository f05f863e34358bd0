"""Train the heads several times, each time without one corpus, so that every clip is scored as a new recording is."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from egs.world.encode import Example
from egs.world.prepare import convert_to_iso_639_3
from pylbv.data.languages.branches import assign_branches
from pylbv.metrics.identification import compute_log_posteriors
from pylbv.systems.neural.branch_stage import BranchStage
from pylbv.systems.neural.cascade import CascadePooling, list_encoder_spans
from pylbv.systems.neural.heads import DEFAULT_SHRINKAGE, fit_head
from pylbv.systems.neural.logits import Logits, assign_one_hot_posteriors, compute_mean_posteriors, find_logit_indices
from pylbv.systems.neural.pooling import LOGITS

log = logging.getLogger("pylbv.world")

_MIN_LANGUAGES = 10  # corpora with fewer are left out together, which saves time


@dataclass(frozen=True, eq=False)
class Fold:
    rows: np.ndarray  # the indices of the examples that it scores, none of whose corpora trained it
    languages: tuple[str, ...]  # those that it was trained on, and all of Whisper's
    stages: tuple[BranchStage, ...]  # still without weights


def train_folds(examples: Sequence[Example], vectors: np.ndarray, extractor: CascadePooling) -> Iterator[Fold]:
    """Yield a fold for each training corpus of `examples`, and last the fold that is trained on all of them."""
    corpora, labels, is_training = (
        np.array([getattr(example, name) for example in examples]) for name in ("corpus", "language", "is_training")
    )
    names = np.unique(corpora[is_training]).tolist()
    small = [name for name in names if len(set(labels[corpora == name])) < _MIN_LANGUAGES]
    groups = [[name] for name in names if name not in small] + [small] * bool(small)
    if len(groups) < 2:
        groups = [[name] for name in names]
    for group in [*groups, []]:
        log.info("Training the heads%s", f" without {', '.join(group)}" * bool(group))
        is_held_out = np.isin(corpora, group) if group else ~is_training
        languages, stages = _train_stages(vectors, labels, is_training & ~is_held_out, extractor)
        yield Fold(np.flatnonzero(is_held_out), languages, stages)


def _train_stages(
    vectors: np.ndarray, labels: np.ndarray, rows: np.ndarray, extractor: CascadePooling
) -> tuple[tuple[str, ...], tuple[BranchStage, ...]]:
    """Return the languages and each encoder's stage, trained on the mask `rows` of `vectors` and `labels`."""
    trained, targets = np.unique(labels[rows], return_inverse=True)
    codes = extractor.members[0].codes
    covered = set(find_logit_indices(trained.tolist(), codes))
    untrained = {convert_to_iso_639_3(code) for index, code in enumerate(codes) if index not in covered}
    languages = tuple(sorted(untrained.union(trained.tolist())))
    branches = assign_branches(languages, None)
    _, branch_indices = np.unique([branches.get(language, language) for language in languages], return_inverse=True)
    expansion = np.array(languages)[:, None] == trained  # gives zeros for the centroids of untrained languages
    stages = []
    for pooling, spans in list_encoder_spans(extractor):
        logit_span = spans.pop(LOGITS)
        heads = [fit_head(vectors[rows, span], targets, span.start, DEFAULT_SHRINKAGE) for span in spans.values()]
        heads = [
            replace(head, projection=head.projection.astype(np.float16), centroids=expansion @ head.centroids)
            for head in heads
        ]
        means = compute_mean_posteriors(compute_log_posteriors(vectors[rows, logit_span]), labels[rows], languages)
        posteriors = assign_one_hot_posteriors(means, find_logit_indices(languages, pooling.codes))
        logits = Logits(logit_span.start, pooling.codes, posteriors)
        stages.append(BranchStage(logit_span.stop, tuple(heads), logits, branch_indices, np.empty(0), np.empty(0)))
    return languages, tuple(stages)

#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes_scores
from pylbv.base.program import executable


@executable
class ApplyClassifier:
    """Score vectors with each of a classifier's detectors.

    Example: steps/apply_classifier.py classifier.h5 scp:vectors.scp test_scores
    """

    model: Path = reads("the trained classifier")
    vectors: str = reads("rspecifier of the vectors")
    scores: Path = writes_scores("the directory for scores.ark, scores.scp and languages")

    def run(self) -> None:
        from pylbv.base.model_file import load_model
        from pylbv.data.readers.scores import ScoreTable, write_scores
        from pylbv.kaldi.archives import Archive
        from pylbv.recipe.steps.vectors import score_utterances
        from pylbv.systems.interfaces import Classifier

        classifier, vectors = load_model(self.model, Classifier), Archive(self.vectors)
        scores = score_utterances(classifier, vectors, list(vectors), self.vectors)
        write_scores(self.scores, ScoreTable(list(vectors), list(classifier.columns), scores))

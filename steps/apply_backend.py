#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes_scores
from pylbv.base.program import executable


@executable
class ApplyBackend:
    """Convert a classifier's scores to log-likelihoods of the target languages, ready for fusion.

    Example: steps/apply_backend.py backend.h5 scp:test/scores.scp test_log_likelihoods
    """

    model: Path = reads("the trained backend")
    scores: str = reads("the scores: an rspecifier with `languages` beside it, or a TSV or CSV file")
    log_likelihoods: Path = writes_scores("the directory for scores.ark, scores.scp and languages")

    def run(self) -> None:
        from pylbv.backends.backend import Backend
        from pylbv.backends.tables import apply_to_table
        from pylbv.base.model_file import load_model
        from pylbv.data.readers.scores import read_scores, write_scores

        backend = load_model(self.model, Backend)
        write_scores(self.log_likelihoods, apply_to_table(backend, read_scores(self.scores)))

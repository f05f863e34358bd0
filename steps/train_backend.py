#!/usr/bin/env python3
import logging
from pathlib import Path

from pylbv.backends.options import BackendOptions
from pylbv.base.options import declare_seed_option, reads, writes, writes_scores
from pylbv.base.program import executable


@executable
class TrainBackend:
    """Train a backend, which converts a classifier's scores to log-likelihoods of the target languages.

    Example: steps/train_backend.py scp:dev/scores.scp utt2target utt2spk backend.h5 choice.txt held_out
    """

    scores: str = reads("the development scores: an rspecifier with `languages` beside it, or a TSV or CSV file")
    utt2target: Path = reads("the utterances to train on, each with its target language")
    utt2spk: Path = reads("their speakers, for cross-validation folds")
    model: Path = writes("the trained backend")
    choice: Path = writes("a file for the selected settings, as one line of flags")
    held_out: Path = writes_scores(
        "the directory for the cross-validated log-likelihoods, on which to train the fusion"
    )
    target_map: Path | None = reads("lines `language target`, for columns not named after their target", None)
    seed: int = declare_seed_option()
    options: BackendOptions

    def run(self) -> None:
        from pylbv.backends.tables import warn_of_targets_without_columns
        from pylbv.base.files import write_text
        from pylbv.base.model_file import save_model
        from pylbv.data.readers.scores import read_scores, write_scores
        from pylbv.fusion.development import DevelopmentSet

        table = read_scores(self.scores)
        development = DevelopmentSet.from_files(
            {self.scores: table}, self.utt2target, self.utt2spk, target_map_path=self.target_map
        )
        trained, held_out = development.train_backend(self.scores, self.options, self.seed)
        warn_of_targets_without_columns(table.languages, held_out.languages, development.target_map)
        logging.getLogger("pylbv").info("Chose %s", trained.flag_line)
        save_model(self.model, trained.backend)
        write_text(self.choice, trained.flag_line + "\n")
        write_scores(self.held_out, held_out)

#!/usr/bin/env python3
import logging
from pathlib import Path

from pylbv.base.options import option, reads, writes_scores
from pylbv.base.program import executable


@executable
class ApplyFusion:
    """Write calibrated log-likelihoods, with a row for every utterance: all zero where no system has scores.

    With all the systems, this applies the joint calibration; with one, named by --systems, its per-system calibration.

    Example: steps/apply_fusion.py fusion.h5 utterances scores/fused/test scp:tv/scores.scp scp:lbv/scores.scp
    """

    model: Path = reads("the trained fusion")
    utterances: Path = reads("the utterances to write: the first word of each line")
    calibrated: Path = writes_scores(
        "the directory for scores.ark, scores.scp, scores.tsv and languages", also=("scores.tsv",)
    )
    scores: tuple[str, ...] = reads("each system's scores: an rspecifier with `languages` beside it, or TSV or CSV")
    systems: tuple[str, ...] = option((), "the systems' names, in the order of their scores; otherwise as in training")
    utt2num_frames: Path | None = reads("voiced 10 ms frames; an utterance that it omits has no speech", None)

    def run(self) -> None:
        import numpy as np

        from pylbv.base.model_file import load_model
        from pylbv.base.tables import read_keys
        from pylbv.data.readers.scores import ScoreTable, write_scores
        from pylbv.errors import InputError, format_truncated_list
        from pylbv.fusion.development import join_score_tables, read_frame_counts, read_system_scores
        from pylbv.fusion.fusion import Fusion

        fusion = load_model(self.model, Fusion)
        utterances = read_keys(self.utterances)
        if not utterances:
            raise InputError(f"{self.utterances} is empty; list the utterances to write, one on each line")
        tables = read_system_scores(self.systems or fusion.systems, self.scores)
        for system, table in tables.items():
            unscored = sorted(set(utterances) - set(table.utterances))
            if unscored:
                level = logging.WARNING if len(unscored) > len(utterances) / 2 else logging.INFO
                message = "%s has no scores for %d of the %d utterances: %s"
                logging.getLogger("pylbv").log(
                    level, message, system, len(unscored), len(utterances), format_truncated_list(unscored)
                )
        scores = join_score_tables(tables, utterances, fusion.languages)
        frame_counts = read_frame_counts(self.utt2num_frames, utterances)
        log_likelihoods = fusion.log_likelihoods(scores, frame_counts)
        if frame_counts is not None:
            log_likelihoods[np.isnan(frame_counts)] = 0
        write_scores(self.calibrated, ScoreTable(utterances, list(fusion.languages), log_likelihoods), tsv=True)

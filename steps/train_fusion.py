#!/usr/bin/env python3
import logging
from pathlib import Path

from pylbv.backends.options import declare_plain_backend_option
from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable


@executable
class TrainFusion:
    """Train the fusion of one or more systems, and the calibration of each.

    The scores must be log-likelihoods that no backend was fitted to, such as train_backend.py's held-out ones.

    Example: steps/train_fusion.py --systems "tv lbv" utt2target fusion.h5 scp:tv/scores.scp scp:lbv/scores.scp
    """

    utt2target: Path = reads("the utterances to train on, each with its target language")
    model: Path = writes("the trained fusion")
    scores: tuple[str, ...] = reads("each system's scores: an rspecifier with `languages` beside it, or TSV or CSV")
    systems: tuple[str, ...] = option((), "the systems' names, in the order of their scores; otherwise 1, 2, ...")
    utt2spk: Path | None = reads("the speakers; fewer speakers give more calibration shrinkage", None)
    utt2num_frames: Path | None = reads("voiced 10 ms frames, to calibrate by the amount of speech", None)
    plain_backend: bool = declare_plain_backend_option()

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.errors import format_truncated_list
        from pylbv.fusion.development import DevelopmentSet, read_system_scores

        log = logging.getLogger("pylbv")
        system_names = self.systems or [str(index + 1) for index in range(len(self.scores))]
        tables = read_system_scores(system_names, self.scores)
        development = DevelopmentSet.from_files(
            tables, self.utt2target, self.utt2spk, self.utt2num_frames, unregularised=self.plain_backend
        )
        scored_languages = {language for table in tables.values() for language in table.languages}
        missing_languages = sorted(scored_languages - set(development.utt2target.values()))
        if missing_languages:
            message = "%s has no utterance of %s, so the fusion leaves it out"
            log.warning(message, self.utt2target, format_truncated_list(missing_languages))
        fusion, _ = development.train_fusion()
        for system, (short, long) in zip(fusion.systems, fusion.joint_calibration.weights, strict=True):
            log.info("%s has the weight %.3g for short segments and %.3g for long ones", system, short, long)
        save_model(self.model, fusion)

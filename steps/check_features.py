#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.data.experiment.options import declare_bad_share_option


@executable
class CheckFeatures:
    """Check that each utterance has features or a reason for being skipped, and that not too many are skipped.

    Example: steps/check_features.py exp/data/train/audio exp/features/train exp/skipped/train
    """

    audio: Path = reads("the data directory")
    feats_dir: Path = reads("the directory of its features, with the tables utt2num_frames and skipped")
    skipped: Path = writes("a table of the skipped utterances and their reasons")
    utt2lang: Path | None = reads("for a training set: require usable speech in each of its languages", None)
    max_bad_share: float = declare_bad_share_option()

    def run(self) -> None:
        from pylbv.base.tables import write_table
        from pylbv.data.experiment.skipped import check_skipped

        write_table(self.skipped, check_skipped(self.audio, self.feats_dir, self.max_bad_share, self.utt2lang))

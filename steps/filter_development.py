#!/usr/bin/env python3
import logging
from pathlib import Path

from pylbv.backends.options import FilterOptions, declare_plain_backend_option
from pylbv.base.options import reads, writes
from pylbv.base.program import executable


@executable
class FilterDevelopment:
    """List the development utterances without those that have the highest fused target scores.

    Train the backends and the fusion on the new list. Never filter a test set.

    Example: steps/filter_development.py --filter-share 0.09 utt2target utt2spk filtered scp:tv/scores.scp
    """

    utt2target: Path = reads("the development utterances, each with its target language")
    utt2spk: Path = reads("their speakers, for cross-validation folds")
    filtered: Path = writes("the lines of utt2target that are kept")
    scores: tuple[str, ...] = reads("each system's classifier scores, as train_backend.py takes them")
    target_map: Path | None = reads("lines `language target`, for columns not named after their target", None)
    plain_backend: bool = declare_plain_backend_option()
    options: FilterOptions

    def run(self) -> None:
        from pylbv.base.tables import write_table
        from pylbv.data.readers.scores import read_scores
        from pylbv.fusion.development import DevelopmentSet

        tables = {source: read_scores(source) for source in self.scores}
        development = DevelopmentSet.from_files(
            tables, self.utt2target, self.utt2spk, target_map_path=self.target_map, unregularised=self.plain_backend
        )
        target_scores = development.compute_target_scores()
        kept = development.filter_highest_scores(target_scores, self.options.filter_share).utt2target
        logging.getLogger("pylbv").info("Kept %d of %d development utterances", len(kept), len(target_scores))
        write_table(self.filtered, kept)

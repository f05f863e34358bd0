#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes_scores
from pylbv.base.program import executable


@executable
class MergeScores:
    """Merge score tables into one archive. An utterance that is in several tables keeps its scores from the first.

    Example: steps/merge_scores.py development held_out dev
    """

    merged: Path = writes_scores("the directory for scores.ark, scores.scp and languages")
    scores: tuple[str, ...] = reads("score directories, rspecifiers or tables, all with the first one's columns")

    def run(self) -> None:
        import numpy as np

        from pylbv.data.readers.scores import ScoreTable, read_scores, write_scores

        first, *others = map(read_scores, self.scores)
        tables, seen = [first], set(first.utterances)
        for table in others:
            tables.append(table.select([key for key in table.utterances if key not in seen], first.languages))
            seen.update(table.utterances)
        utterances = [utterance for table in tables for utterance in table.utterances]
        merged = ScoreTable(utterances, first.languages, np.vstack([table.values for table in tables]))
        write_scores(self.merged, merged.select(sorted(utterances)))

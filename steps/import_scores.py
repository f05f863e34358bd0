#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes_scores
from pylbv.base.program import executable


@executable
class ImportScores:
    """Convert external scores to a score archive of the requested utterances, with its columns sorted by name.

    Example: steps/import_scores.py theirs.csv data/dev/utt2spk exp/classified/theirs/dev
    """

    scores: str = reads("a TSV or CSV table, or a Kaldi archive with a 'languages' file beside it")
    utterances: Path = reads("a list or table whose lines start with the requested utterances")
    directory: Path = writes_scores("the directory for scores.ark, scores.scp and languages")
    languages: Path | None = reads("the names of the score columns, one a line, if the scores have no header", None)
    allow_missing: bool = option(False, "warn of utterances without scores, and continue without them")

    def run(self) -> None:
        from pylbv.data.readers.scores import read_scores, select_listed_rows, write_scores

        table = read_scores(self.scores, self.languages)
        table = select_listed_rows(table, self.scores, self.utterances, self.allow_missing)
        write_scores(self.directory, table.select(languages=sorted(table.languages)))

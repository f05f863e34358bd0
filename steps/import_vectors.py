#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable


@executable
class ImportVectors:
    """Copy the requested utterances from external vectors, such as Kaldi's i-vectors or x-vectors.

    Example: steps/import_vectors.py scp:xvector.scp data/train/utt2lang ark,scp:vectors.ark,vectors.scp
    """

    source: str = reads("an rspecifier, or a text file with an utterance and its numbers on each line")
    utterances: Path = reads("a list or table whose lines start with the requested utterances")
    vectors: str = writes("wspecifier for the vectors")
    allow_missing: bool = option(False, "warn of utterances without a vector, and continue without them")

    def run(self) -> None:
        from pylbv.data.readers.scores import read_external_vectors, select_listed_rows
        from pylbv.kaldi.archives import write_vectors

        table = select_listed_rows(read_external_vectors(self.source), self.source, self.utterances, self.allow_missing)
        write_vectors(self.vectors, table.utterances, table.values)

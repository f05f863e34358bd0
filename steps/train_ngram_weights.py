#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.systems.phones.options import NgramOptions


@executable
class TrainNgramWeights:
    """Select the n-grams and their weighting: the extractor of a phonotactic system's sparse vectors.

    Example: steps/train_ngram_weights.py scp:counts.scp utt2lang utt2spk extractor.h5
    """

    counts: str = reads("rspecifier of the n-gram counts")
    utt2lang: Path = reads("the utterances to compare the weightings on, each with its language")
    utt2spk: Path = reads("the speakers, for cross-validation folds")
    extractor: Path = writes("the trained extractor")
    options: NgramOptions

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.base.tables import read_table
        from pylbv.kaldi.archives import Archive
        from pylbv.systems.phones.training import train_ngram_extractor

        tables = read_table(self.utt2lang), read_table(self.utt2spk)
        save_model(self.extractor, train_ngram_extractor(Archive(self.counts), *tables, self.options))

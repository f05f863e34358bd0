#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable
from pylbv.base.shards import Shard, declare_shard_option
from pylbv.systems.phones.options import DecoderOutputFormat, PhoneOptions


@executable
class CountNgrams:
    """Count the phone n-grams in the output of any decoder: strings, lattices or frame posteriors.

    Example: steps/count_ngrams.py --format ctm phones.ctm data/train/utt2lang ark,scp:counts.ark,counts.scp
    """

    source: str = reads("a text or CTM file, an rspecifier of posteriors, or a directory or table of HTK files")
    utterances: Path = reads("a list or table whose lines start with the requested utterances")
    counts: str = writes("wspecifier for the counts")
    format: DecoderOutputFormat = option("text", "the format of the source")
    utt2num_frames: Path | None = writes("a table of each utterance's number of distinct n-grams", None)
    skipped: Path | None = writes("a table of utterances without counts; if unset, a missing one is an error", None)
    shard: Shard = declare_shard_option()
    options: PhoneOptions

    def run(self) -> None:
        from pylbv.recipe.steps.features import write_features
        from pylbv.systems.phones.sources import iterate_count_tasks

        tasks = iterate_count_tasks(self.format, self.source, self.utterances, self.options, self.shard)
        write_features(tasks, self.counts, self.utt2num_frames, self.skipped)

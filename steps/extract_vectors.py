#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.base.shards import Shard, declare_shard_option
from pylbv.errors import InputError


@executable
class ExtractVectors:
    """Write one vector for each utterance: its i-vector, its concatenated branch factors, or another embedding.

    Example: steps/extract_vectors.py extractor.h5 scp:feats.scp ark,scp:vectors.ark,vectors.scp
    """

    extractor: Path = reads("a trained or imported extractor")
    features: str = reads("rspecifier of the features")
    vectors: str = writes("wspecifier for the vectors")
    shard: Shard = declare_shard_option()

    def run(self) -> None:
        import numpy as np

        from pylbv.base.model_file import load_model
        from pylbv.base.progress import track_progress
        from pylbv.base.threads import parallel_map
        from pylbv.kaldi.archives import Archive, ArchiveWriter
        from pylbv.systems.interfaces import Extractor, extract_in_batches

        extractor, features = load_model(self.extractor, Extractor), Archive(self.features)

        def accumulate_utterance(utterance: str) -> tuple[str, np.ndarray]:
            try:
                return utterance, extractor.summarise(features[utterance])
            except InputError as error:
                raise InputError(f"{utterance}: {error}") from None

        statistics = parallel_map(accumulate_utterance, track_progress(self.shard.select_items(list(features))))
        with ArchiveWriter(self.vectors) as writer:
            for utterance, vector in extract_in_batches(extractor, statistics):
                writer.write(utterance, vector)

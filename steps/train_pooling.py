#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.errors import InputError

_SAMPLE_SIZE = 1000  # utterances, or up to twice as many


@executable
class TrainPooling:
    """Store the neural system's extractor, which averages an utterance's windows and equalises the blocks' scales.

    Example: steps/train_pooling.py front_end.h5 scp:feats.scp extractor.h5
    """

    front_end: Path = reads("from load_encoder.py")
    features: str = reads("rspecifier of that front end's features")
    extractor: Path = writes("for extract_vectors.py")

    def run(self) -> None:
        from pylbv.base.model_file import load_model, save_model
        from pylbv.kaldi.archives import Archive
        from pylbv.systems.features.front_end import FrontEnd
        from pylbv.systems.neural.cascade import Cascade, train_extractor
        from pylbv.systems.neural.front_end import PooledStates

        front_end, archive = load_model(self.front_end, FrontEnd), Archive(self.features)
        if not isinstance(front_end, PooledStates | Cascade):
            raise InputError(f"{self.front_end} pools no encoder's states; create it with load_encoder.py")
        sample = sorted(archive)[:: max(1, len(archive) // _SAMPLE_SIZE)]
        save_model(self.extractor, train_extractor(front_end, [archive[key] for key in sample]))

#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import writes
from pylbv.base.program import executable
from pylbv.systems.neural.options import NeuralOptions


@executable
class LoadEncoder:
    """Download and test one or more pretrained encoders, and store a front end that pools their states.

    Example: steps/load_encoder.py --encoder openai/whisper-tiny front_end.h5
    """

    front_end: Path = writes("for compute_features.py --front-end; it names the weights, and does not hold them")
    options: NeuralOptions

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.systems.neural.cascade import open_front_end

        save_model(self.front_end, open_front_end(self.options))

#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import declare_seed_option, reads, writes
from pylbv.base.program import executable
from pylbv.recipe.launch.options import ClusterOptions
from pylbv.systems.gmm.options import UbmOptions


@executable
class TrainUbm:
    """Train a diagonal-covariance UBM: split Gaussians on a sample of the frames, then run EM on all frames.

    Example: steps/train_ubm.py --num-gauss 256 scp:feats.scp ubm.h5
    """

    features: str = reads("rspecifier of the features")
    ubm: Path = writes("the UBM")
    seed: int = declare_seed_option()
    options: UbmOptions
    cluster: ClusterOptions

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.recipe.resume.checkpoints import open_checkpoints
        from pylbv.recipe.steps.accumulation import Accumulator
        from pylbv.recipe.steps.gmms import train_ubm

        with open_checkpoints(self, self.ubm) as checkpoints:
            features = Accumulator(self.features, self.cluster, checkpoints.directory)
            save_model(self.ubm, train_ubm(features, self.options, checkpoints, self.seed))

#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import declare_seed_option, reads, writes
from pylbv.base.program import executable
from pylbv.recipe.launch.options import ClusterOptions
from pylbv.systems.ivector.options import SubspaceOptions


@executable
class TrainTv:
    """Train the total variability subspace (eq. 3) by EM with minimum-divergence steps.

    Example: steps/train_tv.py --ivector-dim 200 ubm.h5 scp:stats.scp extractor.h5
    """

    ubm: Path = reads("the UBM")
    stats: str = reads("rspecifier of the statistics under that UBM")
    extractor: Path = writes("the i-vector extractor")
    seed: int = declare_seed_option()
    options: SubspaceOptions
    cluster: ClusterOptions

    def run(self) -> None:
        from pylbv.base.model_file import load_model, save_model
        from pylbv.recipe.resume.checkpoints import open_checkpoints
        from pylbv.recipe.steps.accumulation import Accumulator
        from pylbv.recipe.steps.subspaces import train_tv_extractor
        from pylbv.systems.gmm.mixture import Gmm

        ubm = load_model(self.ubm, Gmm)
        with open_checkpoints(self, self.extractor) as checkpoints:
            statistics = Accumulator(self.stats, self.cluster, checkpoints.directory)
            save_model(self.extractor, train_tv_extractor(ubm, statistics, self.options, checkpoints, self.seed))

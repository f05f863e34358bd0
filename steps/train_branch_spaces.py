#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import declare_seed_option, reads, writes
from pylbv.base.program import executable
from pylbv.recipe.launch.options import ClusterOptions
from pylbv.systems.ivector.options import BranchSubspaceOptions, declare_tv_passes_option


@executable
class TrainBranchSpaces:
    """Train one variability subspace for each language branch (eq. 4), with the rank of the TV subspace.

    Example: steps/train_branch_spaces.py gmms.h5 tv.h5 scp:branch_stats.scp utt2branch lbv.h5
    """

    gmms: Path = reads("the branch GMMs")
    tv: Path = reads("the i-vector extractor of the same UBM")
    stats: str = reads("rspecifier of each utterance's statistics under its branch's GMM")
    utt2branch: Path = reads("each utterance's branch")
    extractor: Path = writes("the extractor of concatenated branch factors")
    tv_passes: int | None = declare_tv_passes_option()
    seed: int = declare_seed_option()
    options: BranchSubspaceOptions
    cluster: ClusterOptions

    def run(self) -> None:
        from pylbv.base.model_file import load_model, save_model
        from pylbv.base.tables import read_table
        from pylbv.recipe.resume.checkpoints import open_checkpoints
        from pylbv.recipe.steps.accumulation import Accumulator
        from pylbv.recipe.steps.subspaces import train_branch_subspaces
        from pylbv.systems.gmm.mixture import BranchGmms
        from pylbv.systems.ivector.kaldi_models import load_tv_extractor

        gmms, tv = load_model(self.gmms, BranchGmms), load_tv_extractor(self.tv)
        utt2branch = read_table(self.utt2branch)
        with open_checkpoints(self, self.extractor) as checkpoints:
            statistics = Accumulator(self.stats, self.cluster, checkpoints.directory)
            extractor = train_branch_subspaces(
                gmms, tv, statistics, utt2branch, self.options, self.tv_passes, checkpoints, self.seed
            )
            save_model(self.extractor, extractor)

#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.recipe.launch.options import ClusterOptions
from pylbv.systems.gmm.options import BranchGmmOptions, BranchStart, declare_branch_start_option


@executable
class AdaptGmms:
    """Train one GMM for each language branch: by MAP adaptation of the UBM, or by EM initialised from it.

    Example: steps/adapt_gmms.py ubm.h5 scp:feats.scp utt2branch gmms.h5
    """

    ubm: Path = reads("the UBM")
    features: str = reads("rspecifier of the features")
    utt2branch: Path = reads("each utterance's branch; unlisted utterances are not used")
    gmms: Path = writes("the branch GMMs")
    branch_start: BranchStart = declare_branch_start_option()
    options: BranchGmmOptions
    cluster: ClusterOptions

    def run(self) -> None:
        from pylbv.base.model_file import load_model, save_model
        from pylbv.base.tables import read_table
        from pylbv.recipe.resume.checkpoints import open_checkpoints
        from pylbv.recipe.steps.accumulation import Accumulator
        from pylbv.recipe.steps.gmms import train_branch_gmms
        from pylbv.systems.gmm.mixture import Gmm

        ubm, utt2branch = load_model(self.ubm, Gmm), read_table(self.utt2branch)
        with open_checkpoints(self, self.gmms) as checkpoints:
            features = Accumulator(self.features, self.cluster, checkpoints.directory)
            gmms = train_branch_gmms(ubm, features, utt2branch, self.options, self.branch_start, checkpoints)
            save_model(self.gmms, gmms)

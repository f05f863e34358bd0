#!/usr/bin/env python3
import logging
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.base.shards import Shard, declare_shard_option
from pylbv.errors import InputError, format_truncated_list


@executable
class ComputeStats:
    """Write each utterance's Baum-Welch statistics: a row for each Gaussian, with N (eq. 7) and then F (eq. 8).

    Example: steps/compute_stats.py ubm.h5 scp:feats.scp ark,scp:stats.ark,stats.scp
             steps/compute_stats.py --utt2branch utt2branch gmms.h5 scp:feats.scp ark:stats.ark
    """

    gmms: Path = reads("the UBM, or the branch GMMs")
    features: str = reads("rspecifier of the features")
    stats: str = writes("wspecifier for the statistics")
    utt2branch: Path | None = reads("each utterance's branch, which selects its GMM; others are omitted", None)
    shard: Shard = declare_shard_option()

    def run(self) -> None:
        from pylbv.base.model_file import load_model
        from pylbv.base.progress import track_progress
        from pylbv.base.tables import read_table
        from pylbv.kaldi.archives import Archive, ArchiveWriter
        from pylbv.systems.gmm.mixture import BranchGmms, Gmm

        features = Archive(self.features)
        if self.utt2branch:
            gmms, utt2branch = load_model(self.gmms, BranchGmms), read_table(self.utt2branch)
        else:
            gmms = BranchGmms.of_ubm(load_model(self.gmms, Gmm))
            utt2branch = dict.fromkeys(features, gmms.branches[0])
        keys = [key for key in features if key in utt2branch]
        unknown = format_truncated_list(sorted({utt2branch[key] for key in keys} - set(gmms.branches)))
        if unknown:
            raise InputError(f"there is no GMM for the branch {unknown}; adapt the GMMs with the same utt2branch")
        logging.getLogger("pylbv").info("Computing statistics of %d of the %d utterances", len(keys), len(features))
        gmms_by_branch = {branch: gmms.select_branch(branch) for branch in gmms.branches}
        with ArchiveWriter(self.stats) as writer:
            for key in track_progress(self.shard.select_items(keys)):
                writer.write(key, gmms_by_branch[utt2branch[key]].statistics(features[key])[0])

#!/usr/bin/env python3
import logging
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.errors import InputError, format_truncated_list


@executable
class GroupLanguages:
    """Complete a branch map: a language with no known branch joins those that it is confused with.

    Example: steps/group_languages.py ubm.h5 scp:feats.scp utt2lang utt2lang utt2spk known lang2branch utt2branch
    """

    ubm: Path = reads("the UBM")
    features: str = reads("rspecifier of the features")
    training: Path = reads("utt2lang of the training data, whose languages all need a branch")
    utt2lang: Path = reads("utt2lang of all the utterances that need a branch")
    utt2spk: Path = reads("the speakers, for cross-validation folds")
    known: Path = reads("lines `language branch` for the languages whose branch is known")
    lang2branch: Path = writes("the complete branch map")
    utt2branch: Path = writes("each utterance's branch")

    def run(self) -> None:
        from pylbv.base.model_file import load_model
        from pylbv.base.tables import read_table, write_table
        from pylbv.kaldi.archives import Archive
        from pylbv.systems.gmm.mixture import Gmm
        from pylbv.systems.ivector.grouping import infer_branches

        training, branches = read_table(self.training), read_table(self.known)
        unknown = sorted(set(training.values()) - branches.keys())
        if unknown:
            ubm, features = load_model(self.ubm, Gmm), Archive(self.features)
            if training.keys().isdisjoint(features):
                raise InputError(f"no utterance of {self.training} is in {self.features}; give tables of the same ids")
            branches = infer_branches(ubm, features, training, read_table(self.utt2spk), branches)
            logging.getLogger("pylbv").warning(
                "guessed branches from how the languages are confused: %s. To change them, copy %s, edit the copy "
                "and give it as --branch-map",
                format_truncated_list(f"{name} in {branches[name]}" for name in unknown if name in branches),
                self.lang2branch,
            )
        write_table(self.lang2branch, branches)
        labels = read_table(self.utt2lang).items()
        write_table(self.utt2branch, {key: branches[language] for key, language in labels if language in branches})

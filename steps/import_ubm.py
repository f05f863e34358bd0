#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable


@executable
class ImportUbm:
    """Import a trained UBM instead of running train_ubm.py, after checking that it matches the features.

    Example: steps/import_ubm.py other/model.h5 scp:feats.scp ubm.h5
    """

    source: Path = reads("a UBM, an extractor or a packed model, or Kaldi's final.ubm or final.dubm")
    features: str = reads("rspecifier of the features that it is to model")
    ubm: Path = writes("the UBM")

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.kaldi.archives import Archive
        from pylbv.recipe.pretrained import check_ubm_matches_features, read_ubm

        ubm = read_ubm(self.source)
        check_ubm_matches_features(ubm, Archive(self.features), self.source)
        save_model(self.ubm, ubm)

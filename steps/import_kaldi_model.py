#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable


@executable
class ImportKaldiModel:
    """Convert Kaldi's UBM to a pylbv UBM or, with --ivector-extractor, to an extractor that gives Kaldi's i-vectors.

    A full-covariance UBM that is imported without an extractor keeps only its variances.

    Example: steps/import_kaldi_model.py final.dubm ubm.h5
             steps/import_kaldi_model.py --ivector-extractor final.ie final.ubm extractor.h5
    """

    ubm: Path = reads("Kaldi's final.dubm or final.ubm, binary or text")
    model: Path = writes("the UBM or extractor")
    ivector_extractor: Path | None = reads("Kaldi's final.ie, trained with that UBM", None)
    num_gselect: int = option(20, "Gaussians that the extractor selects for each frame", at_least=1)
    min_post: float = option(0.025, "posteriors below this are dropped by the extractor", at_least=0, at_most=1)

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.systems.ivector.kaldi_extractor import FullGmm, KaldiExtractor
        from pylbv.systems.ivector.kaldi_models import read_kaldi_gmm, read_kaldi_subspace

        ubm = read_kaldi_gmm(self.ubm)
        if self.ivector_extractor:
            subspace = read_kaldi_subspace(self.ivector_extractor)
            save_model(self.model, KaldiExtractor.from_kaldi_models(ubm, subspace, self.num_gselect, self.min_post))
        else:
            save_model(self.model, ubm.to_diagonal() if isinstance(ubm, FullGmm) else ubm)

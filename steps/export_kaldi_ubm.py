#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable


@executable
class ExportKaldiUbm:
    """Write a UBM as a diagonal GMM for Kaldi's programs.

    Example: steps/export_kaldi_ubm.py ubm.h5 final.dubm
    """

    ubm: Path = reads("the UBM")
    dubm: Path = writes("the UBM in Kaldi's format")
    binary: bool = option(True, "write binary, not text")

    def run(self) -> None:
        from pylbv.base.model_file import load_model
        from pylbv.systems.gmm.mixture import Gmm
        from pylbv.systems.ivector.kaldi_models import write_kaldi_gmm

        write_kaldi_gmm(self.dubm, load_model(self.ubm, Gmm), self.binary)

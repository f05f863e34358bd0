#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import reads, writes
from pylbv.base.program import executable
from pylbv.systems.neural.options import FrameOptions, NeuralOptions


@executable
class FitEncoderFrames:
    """Store a front end of a pretrained encoder's frames, reduced by a PCA of some of the audio.

    Example: steps/fit_encoder_frames.py --encoder-frame-dim 64 data/train front_end.h5
    """

    audio: str = reads("scp:wav.scp, a data directory, or a directory of audio files")
    front_end: Path = writes("for compute_features.py --front-end")
    options: NeuralOptions
    frames: FrameOptions

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.data.readers.directory import read_audio_input
        from pylbv.systems.neural.encoder import open_encoder
        from pylbv.systems.neural.front_end import fit_reduced_frames

        directory, encoder = read_audio_input(self.audio), open_encoder(self.options)
        save_model(self.front_end, fit_reduced_frames(encoder, directory, self.frames.encoder_frame_dim))

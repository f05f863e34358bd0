"""Run Whisper's language ID as faster-whisper does, on one thread.

usage: ctranslate2_peer.py CONVERTED_MODEL CLIPS

The clips are a directory of 16 kHz files. It uses only faster-whisper's engine and feature extractor.
"""

import sys
from pathlib import Path

sys.modules.update(torch=None, transformers=None)  # CTranslate2 would import them for its converters

import ctranslate2  # noqa: E402
import numpy as np  # noqa: E402
import soundfile  # noqa: E402
from faster_whisper.audio import pad_or_trim  # noqa: E402
from faster_whisper.feature_extractor import FeatureExtractor  # noqa: E402

model, extractor = ctranslate2.models.Whisper(sys.argv[1], compute_type="int8", intra_threads=1), FeatureExtractor()
for clip in sorted(Path(sys.argv[2]).iterdir()):
    features = np.ascontiguousarray(pad_or_trim(extractor(soundfile.read(clip, dtype="float32")[0]))[None])
    print(clip.stem, *model.detect_language(ctranslate2.StorageView.from_array(features))[0][0])

"""Time identification on a GPU beside Whisper's language ID in batched transformers, and compare it with the CPU's.

usage: gpu_speed.py CLIPS [MODEL]

CLIPS is a directory of 16 kHz mono files of up to 30 s. Times are wall-clock, from the files to the answers, in one
process and after a first pass. The peer runs the model's first encoder in float16, with its spectra on the GPU too.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
import soundfile
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

import pylbv
from pylbv.base.threads import get_thread_count

REPEAT_COUNT = 20
PEER_BATCH_SIZE = 32
DEVICE = "cuda"


def measure_speed(name, identify, clips):
    """Print how many times faster than real time `identify` processes copies of `clips`."""
    identify(clips)
    start = time.monotonic()
    identify(clips * REPEAT_COUNT)
    elapsed = time.monotonic() - start
    audio_seconds = REPEAT_COUNT * sum(soundfile.info(clip).duration for clip in clips)
    print(f"{name:30}{audio_seconds / elapsed:8.0f} times real time", flush=True)


def build_peer(encoder):
    """Return a function that gives the best language token of each of its clips, whose batches run on all cores."""
    model = WhisperForConditionalGeneration.from_pretrained(encoder.ensure_weights(), dtype=torch.float16).to(DEVICE)
    extractor = WhisperFeatureExtractor(model.config.num_mel_bins)

    @torch.inference_mode()
    def identify_batch(clips):
        samples = [soundfile.read(clip, dtype="float32")[0] for clip in clips]
        spectra = extractor(samples, sampling_rate=16000, return_tensors="pt", device=DEVICE).input_features
        first = torch.full((len(clips), 1), model.config.decoder_start_token_id, device=DEVICE)
        logits = model(spectra.to(DEVICE, torch.float16), decoder_input_ids=first, use_cache=False).logits
        return logits[:, 0, list(encoder.tokens)].argmax(axis=1).tolist()

    def identify(clips):
        with ThreadPoolExecutor(get_thread_count()) as pool:
            return list(pool.map(identify_batch, batched(clips, PEER_BATCH_SIZE, strict=False)))

    return identify


def compare_devices(model, effort, clips):
    """Print how closely the GPU's results for `clips` match the CPU's."""
    gpu, cpu = (pylbv.load(model, effort=effort, device=device).identify(clips) for device in (DEVICE, "cpu"))
    pairs = list(zip(gpu, cpu, strict=True))
    changes = [abs(one.probabilities[other.language] - other.probability) for one, other in pairs if other.language]
    print(
        f"{effort}: the CPU's language for {sum(one.language == other.language for one, other in pairs)} of "
        f"{len(pairs)}; its probability changes by {np.mean(changes):.4f} on average and {max(changes):.3f} at most"
    )


def main(directory, model=None):
    clips = sorted(Path(directory).iterdir())
    for effort in ("fast", "normal"):
        recogniser = pylbv.load(model, effort=effort, device=DEVICE)
        measure_speed(f"pylbv, {effort}", recogniser.identify, clips)
        compare_devices(model, effort, clips)
    measure_speed("transformers", build_peer(recogniser.model.encoders[0]), clips)


if __name__ == "__main__":
    main(*sys.argv[1:])

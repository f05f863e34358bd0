"""Compare the learned speech detector with Silero: the fraction of clips with no speech found, and the CPU time.

    OMP_NUM_THREADS=1 python tests/benchmarks/speech_detector.py --other SOUNDS MUSIC --speech SPEECH

Each directory holds clips, at any depth. With --channels, the first --speech directory is also degraded in several
ways, with noise from the first two --other directories. The clips of --words and --bursts are trimmed, and placed
amid hiss and amid zeros.
It needs onnxruntime, silero-vad and, for --channels, sox.
"""

import argparse
import subprocess
import time
from pathlib import Path

import numpy as np
import soundfile
import soxr

from egs.vad.silero import FRAME_SECONDS, compute_silero_probabilities
from pylbv.audio import speech_network
from pylbv.audio.speech import detect_speech
from pylbv.audio.speech_network import RATE, STEP


def read_clips(directory):
    clips = []
    for path in sorted(directory.rglob("*")):
        if path.suffix in {".wav", ".flac", ".ogg", ".opus", ".mp3"}:
            samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
            clips.append(soxr.resample(samples[:, 0], rate, RATE) * 32768)
    return clips


def has_speech_by_silero(samples):
    """Apply Silero's default rule: speech starts at 0.5, ends after 100 ms under 0.35, and must last over 250 ms."""
    probabilities = compute_silero_probabilities(samples)
    start = quiet = None
    for frame, probability in enumerate(probabilities):
        if probability >= 0.5:
            start, quiet = frame if start is None else start, None
        elif start is not None and probability < 0.35:
            quiet = frame if quiet is None else quiet
            if (frame - quiet) * FRAME_SECONDS >= 0.1:
                if (quiet - start) * FRAME_SECONDS > 0.25:
                    return True
                start = quiet = None
    return start is not None and len(samples) / RATE - start * FRAME_SECONDS > 0.25


def compare_detectors(name, clips, detect):
    seconds = sum(map(len, clips)) / RATE
    fractions, costs = [], []
    for finds_speech in (lambda clip: detect(clip).any(), has_speech_by_silero):
        finds_speech(clips[0])  # loads the model
        started = time.process_time()
        fractions.append(f"{np.mean([not finds_speech(clip) for clip in clips]):.1%}")
        costs.append(f"{(time.process_time() - started) / seconds:.6f}")
    print("", name, len(clips), f"{seconds / len(clips):.1f}", *fractions, *costs, "", sep=" | ", flush=True)


def isolate_clips(clips, hiss_gain):
    """Trim `clips`, pad each side with 0.2 to 2 s, and add `hiss_gain` times noise that is 20 to 45 dB below them."""
    generator, isolated = np.random.default_rng(0), []
    for clip in clips:
        frames = clip[: len(clip) // 80 * 80].reshape(-1, 80)
        powers = np.mean(frames**2, axis=1)
        first, last = np.flatnonzero(powers > powers.max() / 300)[[0, -1]]
        word = frames[first : last + 1].ravel()
        padded = np.pad(word, (0.2 * RATE * 10 ** generator.random(2)).astype(int))
        level = hiss_gain * word.std() * 10 ** (-generator.uniform(20, 45) / 20)
        isolated.append(padded + generator.normal(0, level, len(padded)).astype(np.float32))
    return isolated


def apply_codec(samples, codec):
    raw = ["-t", "f32", "-r", str(RATE), "-c", "1", "-"]
    data = (samples * 0.7 / np.abs(samples).max()).astype(np.float32).tobytes()
    for source, target in ((raw, ["-t", codec, "-"]), (["-t", codec, "-"], raw)):
        data = subprocess.run(
            ["sox", "-R", "-V1", *source, *target], input=data, capture_output=True, check=True
        ).stdout
    return np.frombuffer(data, np.float32) * 32768


def compare_on_channels(clips, others, detect):
    generator = np.random.default_rng(0)

    def sample_noise(kind, samples, decibels):
        sound = np.resize(kind[generator.integers(len(kind))], len(samples))
        return sound * samples.std() / (sound.std() + 1e-3) * 10 ** (decibels / 20)

    degradations = {
        "at -40 dB, in 16 bits": lambda clip: np.round(clip / 100),
        "mu-law": lambda clip: apply_codec(clip, "ul"),
        "GSM": lambda clip: apply_codec(clip, "gsm"),
        "AMR": lambda clip: apply_codec(clip, "amr-nb"),
        "pitch and formants up 30%": lambda clip: soxr.resample(clip, 1.3 * RATE, RATE),
    }
    for name, kind in others:
        degradations[f"5 dB over {name}"] = lambda clip, kind=kind: clip + sample_noise(kind, clip, -5)
    for name, degrade in degradations.items():
        compare_detectors(name, [degrade(clip) for clip in clips], detect)

    for name, kind in others:
        kept_count = clean_count = false_alarm_count = 0
        for clip in clips:
            clip = clip[: len(clip) // STEP * STEP]
            before, after = (np.resize(sample_noise(kind, clip, 0), 30 * RATE) for _ in range(2))
            flags, clean_flags = detect(np.concatenate([before, clip, after])), detect(clip)
            inside = flags[30 * RATE // STEP :][: len(clean_flags)]
            kept_count, clean_count, false_alarm_count = (
                kept_count + (inside & clean_flags).sum(),
                clean_count + clean_flags.sum(),
                false_alarm_count + flags.sum() - inside.sum(),
            )
        print(f"Between two 30 s of {name}: {kept_count / clean_count:.1%} of the speech is kept,", end=" ")
        print(f"and {false_alarm_count * STEP / RATE / len(clips):.2f} s a clip of the rest is let in.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--other", type=Path, nargs="+", required=True, help="directories of clips without speech")
    parser.add_argument("--speech", type=Path, nargs="+", required=True, help="directories of clips with speech")
    parser.add_argument("--words", type=Path, nargs="+", default=[], help="directories of single words")
    parser.add_argument("--bursts", type=Path, nargs="+", default=[], help="of sounds; those under 2.5 s are used")
    parser.add_argument("--weights", type=Path, help="in place of the shipped ones")
    parser.add_argument("--channels", action="store_true")
    arguments = parser.parse_args()
    speech_network.WEIGHTS = arguments.weights or speech_network.WEIGHTS

    def detect(samples):
        return detect_speech(samples, RATE)

    print(" | Audio | Clips | Mean seconds | No speech: pylbv | Silero | CPU s/s: pylbv | Silero |")
    others, speech = (
        [(path.name, read_clips(path)) for path in paths] for paths in (arguments.other, arguments.speech)
    )
    for name, clips in others + speech:
        compare_detectors(name, clips, detect)
    for path in arguments.words + arguments.bursts:
        clips = [clip for clip in read_clips(path) if path in arguments.words or len(clip) < 2.5 * RATE]
        for name, hiss_gain in ("hiss", 1), ("zeros", 0):
            compare_detectors(f"{path.name} amid {name}", isolate_clips(clips, hiss_gain), detect)
    if arguments.channels:
        compare_on_channels(speech[0][1][::3], others[:2], detect)


if __name__ == "__main__":
    main()

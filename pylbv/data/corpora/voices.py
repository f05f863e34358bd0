"""Speech synthesis with espeak-ng, and simulation of a random room, handset and telephone line."""

import io
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import soundfile
import soxr
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

from pylbv.audio.augmentation import (
    decibels_to_amplitude,
    draw_noise_spectrum,
    draw_room_response,
    draw_telephone_response,
    quantise_mu_law,
)
from pylbv.errors import InputError, format_truncated_list

SAMPLE_RATE = 8000  # Hz
_SNR_RANGE_DB = (8, 16)
_MAX_NOISE_DEVIATION_DB = 18  # of the noise envelope from the level that the SNR sets, in either direction
_NOISE_KNOT_SECONDS = 2.5  # between the knots of the noise envelope


class Language(NamedTuple):
    """The resources from which a language is synthesised."""

    voice: str  # espeak-ng's voice name
    grammar_name: str  # the stem of a file in local/demo_texts/


# Thai is missing because espeak-ng 1.51 reads its vowel signs and tone marks as consonants. For Mandarin, the default
# `cmn` voice reads most characters' pinyin as English.
LANGUAGES = {
    "arabic_msa": Language("ar", "arabic"),
    "bengali": Language("bn", "bengali"),
    "czech": Language("cs", "czech"),
    "english_american": Language("en-us", "english"),
    "english_british": Language("en", "english"),  # under the name en-gb, this voice ignores variants
    "farsi": Language("fa", "farsi"),
    "hindi": Language("hi", "hindi"),
    "mandarin": Language("cmn-latn-pinyin", "mandarin"),
    "panjabi": Language("pa", "panjabi"),
    "polish": Language("pl", "polish"),
    "russian": Language("ru", "russian"),
    "slovak": Language("sk", "slovak"),
    "spanish": Language("es", "spanish"),
    "tamil": Language("ta", "tamil"),
    "turkish": Language("tr", "turkish"),
    "ukrainian": Language("uk", "ukrainian"),
    "urdu": Language("ur", "urdu"),
}

# Each espeak-ng voice variant is used for every language, in one subset only. Similar variants (iven, iven2) are in
# the same subset, and robotic and whispering ones are excluded.
VARIANTS_BY_SUBSET = {
    "train": "Alex Alicia Andrea Andy Denis Gene Gene2 Henrique Hugo Lee Marco Mario Mike Nguyen adam anika antonio "
    "aunty benjamin boris david ed edward edward2 f1 f3 f5 grandpa iven iven2 iven3 iven4 klatt klatt2 klatt3 klatt4 "
    "m1 m3 m5 m7 m8 marcelo max miguel paul quincy rob shelby steph steph2 steph3 victor zac",
    "dev": "Annie Diogo caleb f2 gustave linda m2 norbert pablo travis",
    "test": "Jacky Michael belinda f4 grandma john m4 m6 michel pedro robert sandro",
}


@dataclass(frozen=True)
class Speaker:
    """The synthesis parameters of one speaker."""

    variant: str
    pitch: int  # 0 to 99
    words_per_minute: int
    warp_factor: float  # scales all frequencies, to simulate a shorter or longer vocal tract

    @classmethod
    def sample_for_variant(cls, variant: str, rng: np.random.Generator) -> Self:
        """Return a speaker with the voice `variant` and a random pitch, speaking rate and warp factor."""
        return cls(variant, int(rng.integers(30, 71)), int(rng.integers(140, 191)), rng.uniform(0.94, 1.06))

    def synthesise_speech(self, voice: str, sentences: Iterator[str], seconds: int) -> np.ndarray:
        """Return exactly `seconds` of `sentences` spoken with espeak-ng's `voice`, at `SAMPLE_RATE`."""
        arguments = f"-v{voice}+{self.variant}", f"-p{self.pitch}", f"-s{self.words_per_minute}", "--stdout"
        speech = np.zeros(0, np.float32)
        while len(speech) < seconds * SAMPLE_RATE:
            remaining_seconds = seconds - len(speech) / SAMPLE_RATE
            text = "\n".join(islice(sentences, int(remaining_seconds / 3) + 1))  # few sentences take under 3 s
            samples, espeak_rate = soundfile.read(io.BytesIO(_run_espeak(*arguments, text=text)), dtype="float32")
            speech = np.concatenate([speech, soxr.resample(samples, espeak_rate * self.warp_factor, SAMPLE_RATE)])
        return speech[: seconds * SAMPLE_RATE]


def check_espeak() -> None:
    """Raise InputError unless espeak-ng is installed with every variant in `VARIANTS_BY_SUBSET`.

    espeak-ng silently replaces a missing variant with its default, which would then occur in all subsets.
    """
    if not shutil.which("espeak-ng"):
        raise InputError("espeak-ng is not on the PATH; install it (on Debian: apt install espeak-ng)")
    installed = set(re.findall(r"!v/(\S+)", _run_espeak("--voices=variant").decode()))
    missing = sorted(set(" ".join(VARIANTS_BY_SUBSET.values()).split()) - installed)
    if missing:
        raise InputError(
            f"espeak-ng lacks the voice variants {format_truncated_list(missing)}; install version 1.51 or later"
        )


def _run_espeak(*arguments: str, text: str = "") -> bytes:
    """Run espeak-ng with `arguments` and with `text` on stdin, and return its stdout."""
    result = subprocess.run(["espeak-ng", "-b1", *arguments], input=text.encode(), capture_output=True)
    if result.returncode or not result.stdout:
        reason = result.stderr.decode(errors="replace").strip()
        raise InputError(f"espeak-ng {' '.join(arguments)} failed: {reason}; install version 1.51 or later")
    return result.stdout


def simulate_telephone_channel(speech: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Apply random reverberation, noise, a telephone band filter and, half of the time, mu-law coding to `speech`.

    The result has the same length, and is within [-1, 1].
    """
    impulse_response = draw_room_response(sample_rate, rng)
    fft_size = next_fast_len(len(speech) + len(impulse_response), real=True)
    frequencies = rfftfreq(fft_size, 1 / sample_rate)
    line_response = draw_telephone_response(frequencies, rng)

    def filter_and_normalise(spectrum: np.ndarray) -> np.ndarray:
        signal = irfft(spectrum * line_response, fft_size)[: len(speech)]
        return signal / signal.std()

    reverberant = filter_and_normalise(rfft(speech, fft_size) * rfft(impulse_response, fft_size))
    noise_response = draw_noise_spectrum(frequencies, rng)
    noise = filter_and_normalise(rfft(rng.standard_normal(fft_size, np.float32)) * noise_response)
    noise_db = _sample_noise_envelope(len(speech), sample_rate, rng) - rng.uniform(*_SNR_RANGE_DB)
    mixture = reverberant + noise * decibels_to_amplitude(noise_db)
    output = np.clip(mixture * decibels_to_amplitude(rng.uniform(-30, -20)), -1, 1)
    return quantise_mu_law(output) if rng.random() < 0.5 else output


def _sample_noise_envelope(sample_count: int, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return a piecewise linear gain in dB, (sample_count,). It varies like traffic, so short segments' SNRs differ."""
    knot_times = np.arange(0, sample_count / sample_rate + _NOISE_KNOT_SECONDS, _NOISE_KNOT_SECONDS)
    knot_gains = rng.uniform(-_MAX_NOISE_DEVIATION_DB, _MAX_NOISE_DEVIATION_DB, len(knot_times))
    return np.interp(np.arange(sample_count) / sample_rate, knot_times, knot_gains)

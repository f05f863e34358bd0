"""Settings of the front end. Names and defaults are Kaldi's, so that its conf files mean here what they mean there."""

from dataclasses import dataclass, field
from typing import Literal

from pylbv.audio.options import VadOptions
from pylbv.base.options import option
from pylbv.errors import InputError

WindowType = Literal["povey", "hamming", "hanning", "sine", "rectangular", "blackman"]


@dataclass(frozen=True)
class MfccOptions:
    """MFCC, as in Kaldi's compute-mfcc-feats."""

    sample_frequency: float = option(16000.0, "Hz; all audio is resampled to this", at_least=1000, at_most=96000)
    frame_length: float = option(25.0, "milliseconds", at_least=2, at_most=100)
    frame_shift: float = option(10.0, "milliseconds", at_least=1, at_most=100)
    snip_edges: bool = option(True, "use only frames that fit in the audio; if false, mirror its ends")
    dither: float = option(1.0, "standard deviation of added noise, seeded by the audio's samples", at_least=0)
    remove_dc_offset: bool = option(True, "subtract each frame's mean")
    preemphasis_coefficient: float = option(0.97, "the high-pass filter's coefficient", at_least=0, at_most=1)
    window_type: WindowType = option("povey", "the analysis window")
    blackman_coeff: float = option(0.42, "constant of the Blackman window")
    round_to_power_of_two: bool = option(True, "pad frames to a power of two")
    num_mel_bins: int = option(23, "triangular mel filters", at_least=3, at_most=512)
    low_freq: float = option(20.0, "Hz; the lowest filter's lower edge", at_least=0)
    high_freq: float = option(0.0, "Hz; the highest filter's upper edge, or if <= 0 its offset from half the rate")
    num_ceps: int = option(13, "cepstra, counting C0; the N of SDC N-d-P-k", at_least=1)
    cepstral_lifter: float = option(22.0, "scaling of the cepstra; 0 for none", at_least=0)
    use_energy: bool = option(True, "log energy in place of C0")
    raw_energy: bool = option(True, "measure energy before pre-emphasis and windowing")
    energy_floor: float = option(0.0, "the minimum energy", at_least=0)
    htk_compat: bool = option(False, "put energy or C0 last, as HTK does")
    allow_downsample: bool = option(False, "accepted from Kaldi's files; audio of any rate is always resampled")
    allow_upsample: bool = option(False, "accepted from Kaldi's files; audio of any rate is always resampled")
    vtln_low: float = option(100.0, "accepted from Kaldi's files; no warping is done")
    vtln_high: float = option(-500.0, "accepted from Kaldi's files; no warping is done")

    def __post_init__(self) -> None:
        if self.num_ceps > self.num_mel_bins:
            raise InputError(f"--num-ceps is {self.num_ceps}; it cannot exceed --num-mel-bins, {self.num_mel_bins}")
        if not self.low_freq < self.upper_frequency <= self.sample_frequency / 2:
            raise InputError(
                f"--low-freq and --high-freq give {self.low_freq:g} to {self.upper_frequency:g} Hz; choose a band "
                f"below {self.sample_frequency / 2:g} Hz, which is half of --sample-frequency"
            )

    @property
    def upper_frequency(self) -> float:
        """The highest mel filter's upper edge in Hz, with a non-positive `high_freq` resolved."""
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    @property
    def frame_samples(self) -> int:
        """The frame length in samples."""
        return int(self.sample_frequency * 0.001 * self.frame_length)

    @property
    def shift_samples(self) -> int:
        """The frame shift in samples."""
        return int(self.sample_frequency * 0.001 * self.frame_shift)


@dataclass(frozen=True)
class NormalisationOptions:
    """Mean and variance normalisation, as in Kaldi's apply-cmvn-sliding."""

    cmn_window: int = option(600, "frames in the sliding window", at_least=1, at_most=10_000_000)
    center: bool = option(False, "centre the window on the frame; if false it looks back")
    min_cmn_window: int = option(100, "minimum window at the start, when not centred", at_least=1, at_most=10_000_000)
    norm_vars: bool = option(False, "scale to unit variance too")
    norm_voiced: bool = option(False, "not in Kaldi: take the mean and variance from voiced frames only")
    norm_utterance: bool = option(
        False, "not in Kaldi: in place of the window, give all of an utterance's features zero mean and unit variance"
    )


@dataclass(frozen=True)
class SdcOptions:
    """Shifted deltas N-d-P-k, as in Kaldi's add-deltas-sdc."""

    delta_window: int = option(1, "d: frames on each side of a delta", at_least=1, at_most=50)
    block_shift: int = option(3, "P: frames between deltas", at_least=1, at_most=50)
    num_blocks: int = option(7, "k: deltas stacked after the cepstra", at_least=0, at_most=50)
    classic_sdc: bool = option(False, "not in Kaldi: deltas are c(t+d) - c(t-d), not a regression")


@dataclass(frozen=True)
class FeatureOptions:
    """The front end."""

    mfcc: MfccOptions = field(default_factory=MfccOptions)
    vad: VadOptions = field(default_factory=VadOptions)
    normalisation: NormalisationOptions = field(default_factory=NormalisationOptions)
    sdc: SdcOptions = field(default_factory=SdcOptions)

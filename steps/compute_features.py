#!/usr/bin/env python3
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pylbv.audio.options import Vad, declare_vad_option
from pylbv.base.options import option, reads, writes
from pylbv.base.program import executable
from pylbv.base.shards import Shard, declare_shard_option
from pylbv.data.experiment.options import Augmentation
from pylbv.errors import InputError
from pylbv.systems.features.options import FeatureOptions
from pylbv.systems.neural.options import Device, declare_device_option

if TYPE_CHECKING:
    from pylbv.systems.features.front_end import FrontEnd


@executable
class ComputeFeatures:
    """Compute MFCC, detect speech, normalise, add shifted deltas, and keep the voiced frames.

    The defaults are Kaldi's; the papers' settings are in egs/lre11/conf.

    Example: steps/compute_features.py --config egs/lre11/conf/mfcc.conf scp:wav.scp ark,scp:feats.ark,feats.scp
    """

    audio: str = reads("scp:wav.scp, a data directory, or a directory of audio")
    features: str = writes("wspecifier for the features")
    front_end: Path | None = reads("a stored front end, such as a phone decoder, instead of the cepstral one", None)
    through: Literal["voiced", "mfcc", "vad", "cmvn", "sdc", "all"] = option(
        "all", "stop after this stage and write its output; voiced writes only a 1 for each voiced frame"
    )
    input_features: Literal["raw", "final"] | None = option(
        None, "read the directory's feats.scp and vad.scp: raw MFCCs, or features that need no processing"
    )
    vad: Vad = declare_vad_option("energy")
    augment: tuple[Augmentation, ...] = option((), "write augmented copies of these kinds, instead of the originals")
    utterances: Path | None = reads("a list of the only utterances to process", None)
    utt2num_frames: Path | None = writes("a table of each utterance's frame count", None)
    skipped: Path | None = writes("a table of utterances without features; if unset, bad audio is an error", None)
    device: Device = declare_device_option()
    shard: Shard = declare_shard_option()
    options: FeatureOptions

    def run(self) -> None:
        from pylbv.base.tables import read_keys
        from pylbv.data.readers.directory import read_audio_input
        from pylbv.recipe.steps.features import compute_audio_features, read_archive_features, write_features
        from pylbv.systems.features.front_end import CepstralFrontEnd

        directory = read_audio_input(self.audio, features=self.input_features is not None)
        if self.utterances:
            directory = directory.select_audio(set(read_keys(self.utterances)))
        if self.augment or not directory.features or self.front_end or self.through != "all":
            results = compute_audio_features(directory, self._load_front_end(), self.vad, self.shard, self.augment)
        elif self.input_features:
            front_end = CepstralFrontEnd(self.options) if self.input_features == "raw" else None
            results = read_archive_features(directory, front_end, self.shard)
        else:
            raise InputError(f"{self.audio} has features but no audio; specify their kind with --input-features")
        write_features(results, self.features, self.utt2num_frames, self.skipped)

    def _load_front_end(self) -> FrontEnd:
        from pylbv.systems.features.front_end import CepstralFrontEnd, FrontEnd, PartialFrontEnd

        if self.front_end:
            from pylbv.base.model_file import load_model

            front_end = load_model(self.front_end, FrontEnd)
            return front_end.with_device(self.device) if hasattr(front_end, "with_device") else front_end
        if self.through == "all":
            return CepstralFrontEnd(self.options)
        if self.vad == "learned" and self.through != "voiced":
            raise InputError("--through writes what Kaldi's programs would, for every frame; add --vad energy")
        return PartialFrontEnd(CepstralFrontEnd(self.options), self.through)

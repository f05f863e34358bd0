"""The entry of the neural subsystem, and the front end of `--frames neural`."""

from pylbv.systems.neural.options import FrameOptions, NeuralOptions, check_encoder_sources
from pylbv.systems.subsystem import File, FrontEndEntry, Subsystem

FRAMES = FrontEndEntry(
    "neural_frames",
    ("--heavy", "fit_encoder_frames.py", NeuralOptions, FrameOptions, File.AUDIO, File.FRONT_END),
    augment=(),
)
_POOLED_STATES = FrontEndEntry(
    "neural", ("load_encoder.py", NeuralOptions, File.FRONT_END), ("noise", "telephone", "crop")
)

SUBSYSTEMS = {
    "neural": Subsystem(
        front_end=_POOLED_STATES,
        extractor=("train_pooling.py", File.FRONT_END, File.FEATURES, File.EXTRACTOR),
        classifier="parts",
        is_calibrated=True,  # a more flexible backend overfits the corpus, and is worse on other speech
        options=(NeuralOptions, FrameOptions),
        check=check_encoder_sources,
    )
}

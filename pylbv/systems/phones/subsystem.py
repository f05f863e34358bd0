"""The registry entries of the phonotactic subsystems."""

from functools import partial
from typing import get_args

from pylbv.systems.phones.options import DecoderName, NgramOptions, PhoneOptions, check_decoder_available
from pylbv.systems.subsystem import File, FrontEndEntry, Subsystem

TRAIN_NGRAM_WEIGHTS_COMMAND = (
    *("--heavy", "train_ngram_weights.py", NgramOptions),
    *(File.FEATURES, File.UTT2CLASS, File.UTT2SPK, File.EXTRACTOR),
)

SUBSYSTEMS = {
    name: Subsystem(
        front_end=FrontEndEntry(name, ("load_phone_decoder.py", PhoneOptions, name, File.FRONT_END)),
        extractor=TRAIN_NGRAM_WEIGHTS_COMMAND,
        classifier="ngram",
        options=(PhoneOptions, NgramOptions),
        check=partial(check_decoder_available, name),
    )
    for name in get_args(DecoderName)
}

#!/usr/bin/env python3
from pathlib import Path

from pylbv.base.options import argument, writes
from pylbv.base.program import executable
from pylbv.systems.phones.options import DecoderName, PhoneOptions


@executable
class LoadPhoneDecoder:
    """Store a front end that turns audio into expected phone n-gram counts, for compute_features.py --front-end.

    The file holds the settings and the decoder's checksum, but none of its weights.

    Example: steps/load_phone_decoder.py --phnrec-dir ~/phnrec phone_hu phone_hu.h5
    """

    decoder: DecoderName = argument("BUT's Czech, Hungarian or Russian decoder, or pocketsphinx's English one")
    front_end: Path = writes("the stored front end")
    options: PhoneOptions

    def run(self) -> None:
        from pylbv.base.model_file import save_model
        from pylbv.systems.phones.decoders import load_phone_decoder

        save_model(self.front_end, load_phone_decoder(self.decoder, self.options))

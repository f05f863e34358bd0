"""Convert the Interspeech 2016 split of qcri/dialectID to data directories of phone strings and i-vectors."""

import logging
import re
from pathlib import Path

from pylbv.base.tables import read_numbered_lines, split_key
from pylbv.data.tools.bundle import Bundle, write_bundles
from pylbv.errors import InputError

log = logging.getLogger(__name__)

DIALECTS = ("EGY", "GLF", "LAV", "MSA", "NOR")


def prepare_mgb3(repository: Path, output_directory: Path) -> None:
    """Write train and test under `output_directory` from a clone at `repository`, or neither if one is invalid."""
    write_bundles({output_directory / subset: _read_subset(repository, subset) for subset in ("train", "test")})


def _read_subset(repository: Path, subset: str) -> Bundle:
    """Read the phones, labels and, if present, i-vectors of `subset` (train or test) from `repository`."""
    directory = repository / "data" / f"{subset}.IS2016"
    tables: dict[str, dict[str, str]] = {"utt2lang": {}, "utt2spk": {}}
    for table_name, suffix in {"phones": "phones", "ivectors": "ivec"}.items():
        paths = {dialect: directory / f"{dialect}.{suffix}" for dialect in DIALECTS}
        missing = [path for path in paths.values() if not path.is_file()]
        if missing:
            if table_name == "phones":
                raise InputError(f"{missing[0]} does not exist; give a whole clone of qcri/dialectID")
            log.warning("%s does not exist, so the i-vector system is left out", missing[0])
            continue
        tables[table_name] = {}
        for dialect, path in paths.items():
            for line_number, line in read_numbered_lines(path):
                segment, values = split_key(line)
                # Some training ids name different speech in two dialects. Test ids must not reveal the label.
                utterance = f"{dialect}-{segment}" if subset == "train" else segment
                if tables[table_name].setdefault(utterance, values) != values:
                    raise InputError(f"{path}:{line_number}: duplicate id '{segment}'; restore the file from git")
                tables["utt2lang"][utterance] = dialect
                tables["utt2spk"][utterance] = _parse_programme_name(segment)
    return Bundle(tables)


def _parse_programme_name(segment: str) -> str:
    """Return the programme in the id `segment`. It is the speaker id, so cross-validation never splits a broadcast."""
    match = re.match(r"Dialectdata_\d(\D+)", segment)  # such as Dialectdata_1Bela_hodoud_024_Alkatatni_1_M
    if match:
        return match[1].replace("_", "").lower() or segment
    return re.sub(r"__[\d._]+$|(_Cue)?_\d+$", "", segment) or segment

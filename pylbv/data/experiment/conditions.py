"""The nominal duration of each test utterance, by which results are broken down."""

import logging
import re

from pylbv.base.tables import read_numbered_lines, split_key
from pylbv.data.experiment.probing import read_stated_durations
from pylbv.data.readers.directory import DataDirectory, read_valid_rows
from pylbv.errors import InputError, format_truncated_list

log = logging.getLogger(__name__)

NOMINAL_SECONDS = (3, 10, 30)
DURATION_LIST_PATTERN = "[0-9]+sec"  # the pattern of a file name
_SECONDS = re.compile(r"([0-9]{1,9}(?:[.,][0-9]*)?(?:e[+-]?[0-9]{1,2})?) ?(?:s|secs?|seconds?)?", re.IGNORECASE)


def parse_seconds(text: str) -> float | None:
    """Parse `text` as a duration such as 30, 30s, 2,5 sec or 3E+01. Return None for other text."""
    match = _SECONDS.fullmatch(text)
    return float(match[1].replace(",", ".")) if match else None


def read_conditions(directory: DataDirectory, problems: list[str]) -> dict[str, str]:
    """Return the conditions of `directory` from utt2condition, else lists such as 30sec, else a nominal utt2dur."""
    stated = (
        _read_utt2condition(directory, problems)
        or _read_duration_lists(directory, problems)
        or _read_durations(directory)
    )
    conditions = {key: stated[key] for key in directory.utterances if key in stated}
    if stated and len(conditions) < len(directory.utterances):
        missing = format_truncated_list(key for key in directory.utterances if key not in stated)
        log.warning("%s: no nominal duration for %s; they count in the condition 'all' only", directory.path, missing)
    return conditions


def _read_utt2condition(directory: DataDirectory, problems: list[str]) -> dict[str, str]:
    """Return each utterance's condition from the utt2condition of `directory`; add invalid lines to `problems`."""
    path = directory.path / "utt2condition"
    conditions = {}
    for key, row in (read_valid_rows(path, problems) if path.exists() else {}).items():
        seconds = parse_seconds(row.value)
        if seconds is not None:
            conditions[key] = f"{seconds:g}"
        else:
            problems.append(f"{path}:{row.line}: '{key}' has '{row.value}'; give its nominal seconds, such as 30")
    return conditions


def _read_duration_lists(directory: DataDirectory, problems: list[str]) -> dict[str, str]:
    """Return each utterance's condition from the lists in `directory`, such as 30sec; add errors to `problems`."""
    conditions: dict[str, str] = {}
    names = (path.name for path in directory.path.glob("*sec") if path.is_file())
    for name in sorted(name for name in names if re.fullmatch(DURATION_LIST_PATTERN, name)):
        path, condition = directory.path / name, str(int(name.removesuffix("sec")))
        try:
            for number, line in read_numbered_lines(path):
                key = split_key(line)[0]
                if conditions.setdefault(key, condition) != condition:
                    problems.append(f"{path}:{number}: '{key}' is also in {conditions[key]}sec; keep it in one list")
        except InputError as error:
            problems.append(str(error))
    return conditions


def _read_durations(directory: DataDirectory) -> dict[str, str]:
    """Return the utt2dur of `directory` as conditions if every value is 3, 10 or 30.

    Measured durations are not binned: NIST's count only speech, so a '3 s' file can last a minute.
    """
    conditions = {key: f"{seconds:g}" for key, seconds in read_stated_durations(directory).items()}
    return conditions if set(conditions.values()) <= set(map(str, NOMINAL_SECONDS)) else {}

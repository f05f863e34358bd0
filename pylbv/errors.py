"""The exception for invalid input, and functions that format its messages."""

import re
from collections.abc import Iterable

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """An error that the user can fix. The message names the file, line or utterance, and the remedy."""


def format_truncated_list(names: Iterable[str], limit: int = 8) -> str:
    """Return the first `limit` of `names` for a message: 'a, b and 12 more'."""
    listed = list(names)
    shown = ", ".join(listed[:limit])
    return shown if len(listed) <= limit else f"{shown} and {len(listed) - limit} more"


def escape_control_characters(text: str) -> str:
    """Return `text` with Python escapes for terminal and bidirectional controls, except tab and newline."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)

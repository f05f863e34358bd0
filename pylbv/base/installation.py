"""The location of egs/, steps/, utils/ and local/: inside the package once installed, beside it in a checkout."""

import os
from pathlib import Path

from pylbv.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "share" if (_PACKAGE / "share" / "path.sh").exists() else _PACKAGE.parent


def require_posix() -> None:
    """Raise InputError unless the platform has process groups, which training needs and using a model does not."""
    if not hasattr(os, "killpg"):
        raise InputError("training needs Linux or macOS; on Windows, run it under WSL, and use the model anywhere")

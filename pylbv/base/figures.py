"""Save Matplotlib figures with pylbv named as their writer, so that a later run may replace them."""

from io import BytesIO
from pathlib import Path
from typing import Any

from pylbv import __version__
from pylbv.base.files import replace_atomically


def render_figure(figure: Any, image_format: str, dpi: int) -> bytes:
    """Return `figure` encoded in `image_format` (png, svg or pdf) at `dpi` dots per inch."""
    image, writer = BytesIO(), f"pylbv {__version__}"
    png_options = {"metadata": {"Software": writer}, "pil_kwargs": {"compress_level": 3}}
    options = png_options if image_format == "png" else {"metadata": {"Creator": writer}}
    figure.savefig(image, format=image_format, dpi=dpi, **options)
    return image.getvalue()


def save_figure(figure: Any, path: Path, dpi: int) -> None:
    """Write `figure` to `path`, in the format of its suffix, at `dpi` dots per inch."""
    with replace_atomically(path) as partial:
        partial.write_bytes(render_figure(figure, path.suffix[1:].lower(), dpi))

"""`pylbv info`."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pylbv.base.options import option, reads_any
from pylbv.errors import InputError

_VOICE_VECTORS = "of {} utterances, kept for `pylbv enroll`; unnamed, but derived from speakers' voices"


@dataclass(frozen=True, kw_only=True)
class Info:
    """Describe a model, and check that its file is whole.

    Example: pylbv info exp/model.h5
    """

    model: tuple[Path, ...] = reads_any("a model.h5; otherwise the built-in model")
    json: bool = option(False, "print JSON")

    def run(self) -> None:
        from pylbv.recogniser.model.description import describe_model
        from pylbv.recogniser.model.effort import BUILT_IN_MODEL_PATH
        from pylbv.recogniser.model.structure import SYNTHETIC_SPEECH_NOTE

        if len(self.model) > 1:
            raise InputError("info describes one model; name just one")
        description = describe_model(self.model[0] if self.model else BUILT_IN_MODEL_PATH)
        if self.json:
            print(json.dumps(description, indent=1))
            return
        members: dict[str, list[str]] = {}
        for language, branch in description["branches"].items():
            members.setdefault(branch, []).append(language)
        megabytes, vector_count = description["bytes"] / 1e6, description["voice_vectors"]
        lines = {
            "File": f"{megabytes:.1f} MB, format {description['format_version']}, by pylbv {description['written_by']}",
            "Trained on": SYNTHETIC_SPEECH_NOTE if description["synthetic"] else "",
            f"{len(description['languages'])} languages": " ".join(description["languages"]),
            "Branches": "; ".join(f"{branch}: {' '.join(members[branch])}" for branch in sorted(members)),
            "Speech detector": description["vad"],
            "Voice vectors": _VOICE_VECTORS.format(vector_count) if vector_count else "none of single utterances",
        }
        if description["speech_seconds"]:
            lines["Calibrated on"] = "{:.1f} to {:.1f} s of speech an utterance".format(*description["speech_seconds"])
        for name, system in description["systems"].items():
            lines[f"System {name}"] = ", ".join(_format_system(system, is_fused=len(description["systems"]) > 1))
        for name, settings in description["front_ends"].items():
            lines[f"Front end {name}"] = " ".join(_format_settings(settings))
        width = max(map(len, lines)) + 2
        for title, text in lines.items():
            indents = {"initial_indent": title.ljust(width), "subsequent_indent": " " * width}
            if text:
                print(textwrap.fill(text, 120, break_on_hyphens=False, break_long_words=False, **indents))  # type: ignore[arg-type]


def _format_settings(settings: dict[str, Any]) -> Iterator[str]:
    """Yield `key=value` for each of a front end's `settings`."""
    for key, value in settings.items():
        if key not in ("revision", "checksum"):  # which --json gives
            yield f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"


def _format_system(system: dict[str, Any], is_fused: bool) -> Iterator[str]:
    """Yield a phrase for each part of `system`, and its fusion weight if it `is_fused`."""
    yield f"{system['front_end']} features"
    ranks = system.get("ranks")
    if ranks:
        yield f"{system['gaussians']} Gaussians"
        yield f"{sum(ranks)} factors" + (f" from {len(ranks)} branches" if len(ranks) > 1 else "")
    if system["extractor_megabytes"] >= 0.05:
        yield f"a {system['extractor_megabytes']:.1f} MB extractor"
    yield f"{system['detectors']} detectors" + (f" ({system['classifier']})" if system["classifier"] else "")
    yield f"{system['backend']} backend"
    if is_fused:
        yield f"fused at {system['fusion_share']:.0%} of the weight that it would have alone"

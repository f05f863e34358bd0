"""Name the augmented copies of training utterances. A copy keeps its source's speaker, and so its fold."""

from collections.abc import Collection

PERTURBATIONS = {
    "speed": ("slow", "fast"),
    "noise": ("noise",),
    "reverb": ("reverb",),
    "telephone": ("telephone",),
    "crop": ("crop",),
}


def format_augmented_id(utterance: str, perturbation: str) -> str:
    """Return the id of the copy of `utterance` that has `perturbation`."""
    return f"{utterance}#{perturbation}"  # sorts directly after its source


def list_perturbations(kinds: Collection[str] = PERTURBATIONS) -> list[str]:
    """Return the perturbations of the augmentation `kinds`, in a fixed order."""
    return [perturbation for kind in PERTURBATIONS if kind in kinds for perturbation in PERTURBATIONS[kind]]

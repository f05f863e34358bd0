"""List a directory that has no wav.scp: by its shards, by its Hugging Face metadata, or by its subdirectories."""

import logging
from pathlib import Path

from pylbv.data.readers.discovery import (
    assign_unique_ids,
    find_audio_files,
    find_shards,
    find_split_directories,
    infer_labels,
)
from pylbv.data.readers.manifests import ManifestEntry, find_metadata, read_manifest
from pylbv.errors import format_truncated_list

log = logging.getLogger(__name__)


def list_audio_directory(path: Path) -> tuple[dict[str, ManifestEntry], bool]:
    """Return the utterances under `path` by id, and whether a manifest or shard lists any of them."""
    manifests = find_shards(path)
    names = {entry: key for shard in manifests for key, entry in read_manifest(shard).items()}
    if not manifests:
        splits = [path] if find_metadata(path) else find_split_directories(path)
        manifests = list(filter(None, map(find_metadata, splits)))
        names = _name_audio_files(path, manifests)
    ids = assign_unique_ids(names, lambda entry: entry.location)
    return {key: entry for entry, key in ids.items()}, bool(manifests)


def _name_audio_files(path: Path, manifests: list[Path]) -> dict[ManifestEntry, str]:
    """Return the name of each row of `manifests`, and of each file under `path` that is outside their directories."""
    files = set(find_audio_files(path, manifests))
    names: dict[ManifestEntry, str] = {}
    for manifest in manifests:
        prefix, entries = manifest.parent.parts[len(path.parts) :], read_manifest(manifest)
        names |= {entry: "-".join([*prefix, key]) for key, entry in entries.items()}
        covered = {file for file in files if file.is_relative_to(manifest.parent)}
        unlisted = sorted(map(str, covered - {Path(entry.path) for entry in entries.values()}))
        if unlisted:
            examples = format_truncated_list(unlisted, 3)
            log.warning("skipped %d files that %s does not list: %s", len(unlisted), manifest, examples)
        files -= covered
    parents = {file: file.parts[len(path.parts) : -1] for file in sorted(files, key=str)}
    languages, speakers = infer_labels(parents)
    for file in parents:
        entry = ManifestEntry(str(file), str(file), None, languages.get(file), speakers.get(file))
        names[entry] = "-".join([*parents[file], file.stem])
    return names

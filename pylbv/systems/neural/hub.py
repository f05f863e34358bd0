"""Files of a Hugging Face model: from the cache if they are intact there, and otherwise downloaded and verified."""

import hashlib
import json
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import huggingface_hub as hub  # which imports its functions, and its HTTP library, at their first use
from huggingface_hub import constants

from pylbv.errors import InputError

log = logging.getLogger(__name__)

_SHA256_LENGTH = 64  # hexadecimal digits
_LARGE_FILE_BYTES = 10**6  # a smaller file needs no download notice, and no record of its checksum


def fetch_file(name: str, revision: str, filenames: Sequence[str]) -> Path | None:
    """Return the first of `filenames` that the cache has intact, else the first that model `name` has, else None."""
    # The library takes 0.15 s to import, so a commit's files are first sought in its documented layout.
    snapshot = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots", revision)
    file = next(filter(Path.exists, map(snapshot.joinpath, filenames)), None)
    if file and _is_intact(file):
        return file
    from huggingface_hub.errors import HfHubHTTPError

    cached = {filename: hub.try_to_load_from_cache(name, filename, revision=revision) for filename in filenames}
    for file in (Path(path) for path in cached.values() if isinstance(path, str)):
        if _is_intact(file):
            return file
        log.warning("%s is corrupt, and must be downloaded again", file)
    for filename, path in cached.items():
        try:
            if isinstance(path, str | None):  # any other value records that the model has no such file
                return _download_file(name, revision, filename, force=path is not None)
        except Exception as error:  # the hub's errors, and those of its HTTP library, share no narrower class
            # A mirror's 404 does not say what is missing, but every model has a config.json.
            if isinstance(error, HfHubHTTPError) and error.response.status_code == 404 and filename != "config.json":
                continue
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(
                f"the encoder '{name}' is no local directory, and could not be downloaded from Hugging Face ({reason})"
                "; check the name and the network, and run `pylbv download` to prepare for offline use; or run `hf "
                f"download {name} --revision {revision} --local-dir DIR/{Path(name).name} --include '*.json' --"
                "include 'model*.safetensors'` on a machine that is online, copy DIR here, and give --encoder DIR"
            ) from None
    return None


def find_default_revision(name: str) -> str:
    """Return the cached commit of `name` with weights: that of `main`, else the latest one pinned by a stored model."""
    with suppress(hub.CacheNotFound):
        candidates = [
            ("main" in revision.refs, revision.last_modified, revision.commit_hash)
            for repository in hub.scan_cache_dir(constants.HF_HUB_CACHE).repos
            for revision in repository.revisions
            if repository.cache_id == f"model/{name}" and ("main" in revision.refs or not revision.refs)
            if any(revision.snapshot_path.glob("model*.safetensors"))
        ]
        if candidates:
            return max(candidates)[-1]
    return "main"


def get_cache_directory() -> Path:
    """Return the directory of the files that are derived from weights. It may be missing or read-only."""
    return Path(constants.HF_ASSETS_CACHE, "pylbv")


def compute_checksum(files: Sequence[Path]) -> str:
    """Return the SHA-256 of the concatenated `files`, which are read again only if a size or an mtime has changed."""
    return _hash_files(tuple((file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files))


@cache
def _hash_files(fingerprint: tuple[tuple[Path, int, int], ...]) -> str:
    """Return the joint SHA-256 of the files in `fingerprint`. That of large files is cached on disk."""
    record = get_cache_directory() / hashlib.sha256(ascii(fingerprint).encode()).hexdigest()
    with suppress(OSError, ValueError):
        checksum = record.read_text(encoding="ascii")
        if len(checksum) == _SHA256_LENGTH:
            return checksum
    digest = hashlib.sha256()
    for file, _, _ in fingerprint:
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    if sum(size for _, size, _ in fingerprint) >= _LARGE_FILE_BYTES:
        with suppress(OSError):  # without a writable cache, each process hashes the files again
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(digest.hexdigest(), encoding="ascii")
    return digest.hexdigest()


def _download_file(name: str, revision: str, filename: str, force: bool) -> Path:
    """Download `filename`, twice if the first copy is corrupt. The library times out, retries and logs each retry."""
    from huggingface_hub.errors import RemoteEntryNotFoundError

    url = hub.hf_hub_url(name, filename, revision=revision)
    etag, size = "", 0
    with suppress(RemoteEntryNotFoundError):  # hf_hub_download raises it too, and caches the absence
        metadata = hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT, retry_on_errors=True)
        etag, size = metadata.etag or "", metadata.size or 0
    if size >= _LARGE_FILE_BYTES:
        print(f"Fetching {name} ({size / 1e6:,.0f} MB) into {constants.HF_HUB_CACHE}", file=sys.stderr)
    for force_download in (force, True):
        file = Path(hub.hf_hub_download(name, filename, revision=revision, force_download=force_download))
        if _is_intact(file, etag):
            return file
    file.unlink()
    raise OSError(f"two downloads of {filename} were corrupt")


def _is_intact(file: Path, etag: str = "") -> bool:
    """Return whether `file` has the SHA-256 `etag`, as the hub's large files do, or else parses if it is JSON."""
    etag = etag or (file.readlink().name if file.is_symlink() else "")  # a link's target is named by its ETag
    with suppress(ValueError):
        if len(etag) == _SHA256_LENGTH:
            return compute_checksum([file]) == etag
        return file.suffix != ".json" or isinstance(json.loads(file.read_bytes()), dict)
    return False

"""Checksums and audio fingerprints for stage 0, cached while a file's size and modification time are unchanged."""

import hashlib
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from pylbv.audio.source import Segment, Source, UnusableAudioError
from pylbv.base.threads import parallel_map

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)

_MAX_SPAN_SECONDS = 10.0  # of an utterance; more adds little
_SAMPLE_BYTES = 4096
_MIN_RECORDINGS_TO_LOG = 1000  # which take several seconds


class AudioSpan(NamedTuple):
    """A span of a file. Its segment names no recording, so that one file under two ids is decoded once."""

    source: Source
    segment: Segment

    @classmethod
    def from_utterance_start(cls, source: Source, segment: Segment | None, seconds: float) -> AudioSpan:
        """Return the first span of `segment` of `source`, an utterance that lasts `seconds`."""
        _, start, _, channel = segment or Segment("")
        return cls(source, Segment("", start, round(start + min(seconds, _MAX_SPAN_SECONDS), 3), channel))


class Fingerprint(NamedTuple):
    """A vector for the voice and microphone, and one for the specific recording."""

    voiceprint: np.ndarray
    contour: np.ndarray


class FingerprintCache:
    """The `cached` entries of the previous run, keyed by each file's signature in `file_signatures`."""

    def __init__(self, cached: dict[str, str], file_signatures: Mapping[str, str]) -> None:
        self._cached, self._file_signatures = cached, file_signatures
        self.used: dict[str, str] = {}  # the entries to keep for the next run

    def compute_checksum(self, path: str, is_whole: bool) -> str:
        """Return a checksum of the file `path`: of all bytes if `is_whole`, else of a block from its middle."""
        key = f"{'whole' if is_whole else 'middle'} {self._file_signatures[path]} {path}"
        if key not in self._cached:
            with open(path, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path for each of many files is slow)
                if not is_whole:
                    stream.seek(max(stream.seek(0, os.SEEK_END) - _SAMPLE_BYTES, 0) // 2)
                    checksum = hashlib.sha256(stream.read(_SAMPLE_BYTES))
                else:
                    checksum = hashlib.file_digest(stream, "sha256")
            self._cached[key] = checksum.hexdigest()[:24]
        return self.used.setdefault(key, self._cached[key])

    def compute_fingerprints(self, spans: Iterable[AudioSpan]) -> dict[AudioSpan, Fingerprint]:
        """Return the fingerprints of `spans`, omitting silent and unreadable ones, which stage 1 reports."""
        keys = {span: f"sound {self._file_signatures[span.source.path]} {span.source}{span.segment}" for span in spans}
        uncached = [span for span in keys if keys[span] not in self._cached]
        uncached.sort(key=lambda span: (str(span.source), span.segment))
        recordings = [list(run) for _, run in groupby(uncached, lambda span: span.source)]
        if len(recordings) > _MIN_RECORDINGS_TO_LOG:
            log.info("Comparing %d recordings for similar voices and duplicates; this is done once", len(recordings))
        for encoded in parallel_map(_encode_fingerprints, recordings) if recordings else ():  # it imports SciPy
            self._cached |= {keys[span]: text for span, text in encoded.items()}
        self.used |= {key: self._cached[key] for key in keys.values()}
        return {span: _decode_fingerprint(self.used[key]) for span, key in keys.items() if self.used[key]}


def _encode_fingerprints(spans: list[AudioSpan]) -> dict[AudioSpan, str]:
    """Return hexadecimal float16 fingerprints of `spans`, which are of one recording and in time order."""
    import numpy as np

    from pylbv.audio.recording import Recording
    from pylbv.audio.voiceprint import RATE, compute_fingerprints
    from pylbv.data.readers.utterances import read_channel

    texts = dict.fromkeys(spans, "")
    with Recording(spans[0].source) as recording:
        for span in spans:
            with suppress(UnusableAudioError):
                samples = np.concatenate([np.empty(0, np.float32), *read_channel(recording, RATE, span.segment)])
                texts[span] = " ".join(part.astype("<f2").tobytes().hex() for part in compute_fingerprints(samples))
    return texts


def _decode_fingerprint(text: str) -> Fingerprint:
    import numpy as np

    return Fingerprint(*(np.frombuffer(bytes.fromhex(part), "<f2").astype(np.float32) for part in text.split()))

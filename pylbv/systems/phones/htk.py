"""HTK's lattices (SLF) and parameter files. Errors name the line; the caller adds the file."""

import math
import struct
from collections.abc import Collection

import numpy as np

from pylbv.errors import InputError
from pylbv.systems.phones.arcs import NULL, Arcs
from pylbv.systems.phones.pauses import map_pause_symbols

_SHORT_NAMES = {"NODES": "N", "LINKS": "L", "WORD": "W", "START": "S", "END": "E", "acoustic": "a", "language": "l"}
_NULL_WORDS = {"!NULL", "!SENT_START", "!SENT_END", "!ENTER", "!EXIT", "<s>", "</s>", "<eps>"}
_COMPRESSED, _WITH_CHECKSUM = 0o2000, 0o10000


def parse_htk_lattice(text: str, acoustic_scale: float, pause_phones: Collection[str]) -> tuple[Arcs, list[str]]:
    """Parse the SLF lattice `text` into its arcs and their symbol table, with `pause_phones` merged into one symbol.

    An arc's log weight is `acoustic_scale` * a + l or, without acoustic scores, comes from its posterior p.
    """
    header: dict[str, str] = {}
    node_words: dict[int, str] = {}
    links: list[tuple[int, int, float, float]] = []
    link_words: list[str | None] = []
    for line_number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("#"):
            continue
        try:
            assignments = (word.split("=", 1) for word in line.split())
            fields = {_SHORT_NAMES.get(name, name): value for name, value in assignments}
            if "J" in fields:
                score = acoustic_scale * float(fields.get("a", 0)) + float(fields.get("l", 0))
                posterior = math.nan if "a" in fields else float(fields.get("p", "nan"))
                links.append((int(fields["S"]), int(fields["E"]), score, posterior))
                link_words.append(fields.get("W"))
            elif "I" in fields:
                node_words[int(fields["I"])] = fields.get("W", "!NULL")
            else:
                header |= fields
        except KeyError, ValueError:
            raise InputError(f"line {line_number} is not in HTK's lattice format: '{line[:60]}'; correct it") from None
    if [header.get("N"), header.get("L")] != [str(len(node_words)), str(len(links))]:
        raise InputError(
            f"it has {len(node_words)} nodes and {len(links)} links, which is not what a header's N= and L= say; "
            "give one complete HTK lattice per file"
        )

    table = np.array(links).reshape(-1, 4)
    sources, targets = table[:, :2].T.astype(int)
    nodes = set(range(len(node_words)))
    if node_words.keys() != nodes or not nodes.issuperset([*sources, *targets]):
        raise InputError("its links and nodes do not all have numbers from 0 to N - 1; write the lattice again")
    start = _find_terminal_node("start", header, nodes, targets)
    final = _find_terminal_node("end", header, nodes, sources)
    # A node's word belongs to the links into it, so the first node gets a link too, from a new node 0.
    words = [node_words[start], *(word or node_words[end] for word, end in zip(link_words, targets, strict=True))]
    words = map_pause_symbols([word.strip('"') for word in words], pause_phones)
    symbols = sorted(set(words) - _NULL_WORDS)
    index_by_symbol = {symbol: index for index, symbol in enumerate(symbols)}
    arcs = Arcs(
        np.append(0, sources + 1),
        np.append(start, targets) + 1,
        np.array([index_by_symbol.get(word, NULL) for word in words]),
        np.append(0, _compute_log_weights(sources, table[:, 2], table[:, 3], header.get("base", str(math.e)))),
        final + 1,
    )
    return arcs, symbols


def parse_htk_parameters(data: bytes) -> np.ndarray:
    """Parse the HTK parameter file `data` into a (frames, columns) matrix.

    Its big-endian header holds the frame count, sample period, bytes per frame and parameter kind; floats follow.
    """
    frame_count, _, frame_bytes, kind = struct.unpack(">iihH", data[:12].ljust(12, b"\0"))
    size = 12 + frame_count * frame_bytes + (2 if kind & _WITH_CHECKSUM else 0)
    if kind & _COMPRESSED or frame_bytes <= 0 or frame_bytes % 4 or len(data) != size:
        raise InputError("not a complete HTK parameter file; save it big-endian and without compression")
    return np.frombuffer(data, ">f4", frame_count * frame_bytes // 4, 12).reshape(frame_count, frame_bytes // 4)


def _find_terminal_node(role: str, header: dict[str, str], nodes: set[int], excluded: np.ndarray) -> int:
    """Return the start or end node (`role`): the one that `header` names, or else the only one not in `excluded`."""
    candidates = {node for node in nodes if str(node) == header[role]} if role in header else nodes - set(excluded)
    if len(candidates) != 1:
        raise InputError(f"it has {len(candidates)} {role} nodes; name one in its header, with {role}=")
    return candidates.pop()


def _compute_log_weights(sources: np.ndarray, scores: np.ndarray, posteriors: np.ndarray, base: str) -> np.ndarray:
    """Return the links' natural log weights: from `posteriors` if all have one, or else from `scores` to log `base`."""
    if (posteriors >= 0).all():
        with np.errstate(divide="ignore"):
            return np.log(posteriors / np.maximum(np.bincount(sources, posteriors)[sources], 1e-300))
    if not base.replace(".", "", 1).isdecimal() or float(base) <= 1 or not (scores < np.inf).all():
        raise InputError("its scores are not all logarithms, to a base above 1; write them as natural logarithms")
    return scores * math.log(float(base))

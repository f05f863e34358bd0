import random

import pytest

_SPLICES = [
    b"\0",
    b"\0B",
    b" ",
    b"\n",
    b"[",
    b"]",
    b":",
    b"-",
    b"nan",
    b"1e99",
    b"\xff\xff\xff\x7f",
    b"\xff" * 4,
    b"CM ",
]


@pytest.fixture
def damaged():
    """Return a generator of seeded copies of some bytes, each with a few of them changed, added or removed."""

    def generate_copies(data, count):
        rng = random.Random(0)
        header_offsets = [
            0,
            *(offset for offset, byte in enumerate(data) if byte in b"B>["),
        ]  # headers matter more than values
        for _ in range(count):
            copy = bytearray(data)
            for _ in range(rng.randint(1, 3)):
                offset = rng.choice([rng.randrange(len(data)), rng.choice(header_offsets) + rng.randrange(20)])
                splice = rng.choice([rng.choice(_SPLICES), rng.randbytes(1), b""])
                copy[offset : offset + rng.choice([0, 1, len(splice), len(splice)])] = splice
            yield bytes(copy)

    return generate_copies

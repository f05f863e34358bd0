"""The part of a list of utterances that one job processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from pylbv.base.options import resource


@dataclass(frozen=True)
class Shard:
    """Part `number` of `count`, counted from 1 and written `2/8`."""

    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the shard that `text`, such as `2/8`, specifies."""
        number, _, count = text.partition("/")
        if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
            raise ValueError("expected JOB/JOBS, such as 2/8")
        return cls(int(number), int(count))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def select_items[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this shard's contiguous slice of `items`, which may be empty if there are more shards than items."""
        return items[len(items) * (self.number - 1) // self.count : len(items) * self.number // self.count]


SINGLE_SHARD = Shard()


def declare_shard_option() -> Any:
    """Declare the --shard option."""
    return resource(SINGLE_SHARD, "process only this shard of the utterances, as JOB/JOBS")

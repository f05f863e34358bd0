"""Check the results of a demo run against the demo's table in docs/benchmarks.md.

usage: .venv/bin/python .ci/check_demo.py EXP
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
# Each metric's scale in the table, and the tolerance for another processor's rounding on the whole test set.
SCALES_AND_TOLERANCES = {"eer": (100, 1.0), "accuracy": (100, 2.0), "cmxe": (1, 0.08)}


def find_mismatches(markdown: str, results: dict[str, Any]) -> Iterator[str]:
    """Yield a message for each value of the demo's table in `markdown` that is not within tolerance of `results`."""
    utterance_count = results["fused"]["all"]["utterances"]
    table = re.search(rf"^\|.*\| All {utterance_count} \|.*\n(\|.*\n)+", markdown, re.MULTILINE)
    if not table:
        yield f"no table has the column 'All {utterance_count}'"
        return
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table[0].splitlines())
    documented = {system: dict(zip(header[1:], cells, strict=True)) for system, *cells in rows}
    for system, metrics_by_condition in results.items():
        if system not in documented:
            yield f"{system} has no row"
        for column, expected in documented.get(system, {}).items():
            metric = next((name for name in SCALES_AND_TOLERANCES if column.lower().startswith(name)), "eer")
            duration = re.search(r"(\d+) s$", column)
            metrics = metrics_by_condition[duration[1] if duration else "all"]
            scale, tolerance = SCALES_AND_TOLERANCES[metric]
            tolerance *= (utterance_count / metrics["utterances"]) ** 0.5  # a smaller sample varies more
            actual = scale * metrics[metric]
            if not abs(actual - float(expected)) <= tolerance:  # so that NaN is a mismatch
                yield f"{system}, '{column}': the table has {expected}, and the demo {actual:.3f}"


if __name__ == "__main__":
    demo_results = json.loads(Path(sys.argv[1], "results/test.json").read_bytes())
    mismatches = [f"{PAGE}: {message}" for message in find_mismatches(PAGE.read_text(encoding="utf-8"), demo_results)]
    if mismatches:
        sys.exit("\n".join(mismatches))
    print("The demo's results match the docs.")

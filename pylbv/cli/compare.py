"""`pylbv compare`."""

from dataclasses import dataclass
from pathlib import Path

from pylbv.base.options import declare_force_option, format_flags, reads
from pylbv.cli.score import KEY_HELP, ScoringOptions
from pylbv.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Compare:
    """Compare systems or experiments on one key, with paired confidence intervals.

    A system's baseline is the first of the same name, as a/lbv is for b/lbv, or else the first of all.

    Example: pylbv compare data/test exp/lda exp/gb theirs.tsv --plots plots
    """

    key: Path = reads(KEY_HELP)
    scores: tuple[str, ...] = reads("score tables, archives, or experiment directories, which give all their systems")
    options: ScoringOptions
    force: bool = declare_force_option()

    def run(self) -> None:
        from pylbv.evaluation.comparison import compute_differences, find_systems
        from pylbv.evaluation.report.details import format_json
        from pylbv.evaluation.report.text import format_differences_table, format_systems_table

        sources = find_systems(self.scores, self.key)
        if len(sources) < 2:
            raise InputError("SCORES has only one system; give another, or evaluate it with `pylbv score`")
        systems, details = self.options.evaluate_systems(self.key, sources, format_flags(self))
        differences = compute_differences(systems)
        if self.options.json:
            print(format_json({"systems": details["results"], "differences": differences}), end="")
        else:
            print(format_systems_table(details | {"comparison": []}, truncate=False))
            print(format_differences_table(differences, details["results"][details["final"]]["all"]), end="")

#!/usr/bin/env python3
"""Run `pylbv score` under a name that recipes can call."""

from pylbv.base.program import main
from pylbv.cli.score import Score

if __name__ == "__main__":
    main(Score)

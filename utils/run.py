#!/usr/bin/env python3
"""Run jobs on this machine, as Kaldi's run.pl does, but with at most one job per core.

usage: run.py [--max-jobs-run N] [JOB=1:N] LOG COMMAND...

Options that are meant for a cluster, such as --mem, are accepted and ignored.

Example: utils/run.py JOB=1:4 log/echo.JOB.log echo this is job JOB
"""

from pylbv.recipe.launch.launcher import run_launcher, run_locally

if __name__ == "__main__":
    run_launcher(run_locally, __doc__)

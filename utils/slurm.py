#!/usr/bin/env python3
"""Run jobs as a Slurm job array, and wait for them. Tasks that Slurm loses are retried; an interrupt cancels all.

usage: slurm.py [OPTION VALUE]... [JOB=1:N] LOG COMMAND...

  --mem 4G            memory for each job
  --num-threads N     cores for each job (default: 1)
  --gpu N             GPUs for each job (default: 0)
  --max-jobs-run N    maximum number of parallel jobs
  --retries N         maximum resubmissions of a lost task (default: 2)

Any other option goes to sbatch: --partition short --time 2:00:00. End one that takes no value with =, as --exclusive=.

Example: utils/slurm.py --mem 2G JOB=1:4 log/echo.JOB.log echo this is job JOB
"""

from pylbv.recipe.launch.launcher import run_launcher
from pylbv.recipe.launch.slurm import run_on_slurm

if __name__ == "__main__":
    run_launcher(run_on_slurm, __doc__)

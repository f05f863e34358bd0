# shellcheck shell=bash
# The launcher for the heavy steps, unless run.sh is given --cmd. Any with Kaldi's interface works:
#   slurm.py --mem 4G --num-threads 2     job arrays on Slurm; set --nj too
#   /path/to/kaldi/utils/queue.pl         or its run.pl or slurm.pl
# Empty means this machine.

export train_cmd=""

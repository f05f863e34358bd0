# shellcheck shell=bash
# What every stage script starts with. docs/recipe/editing.md has examples.
#
#   step NAME [--heavy | --split TABLE] [--in FILE... --out FILE... --] COMMAND...
#       Run a command unless it is up to date, with its log in $exp/log/NAME.1.log. pylbv's programs declare their own
#       inputs and outputs; any other command without --out always runs. A step that fails stops the run.
#       --heavy goes through the launcher. --split does too, in one job for each shard of TABLE's lines: outputs are
#       named like feats.JOB.scp, and the tables among them are then merged, as feats.scp.
#   from_run NAME...             set these variables: run.sh's options, and others from pylbv/recipe/variables.py
#   from_system SYSTEM NAME...   set these from one system's entry; the same file lists them
#
# $exp and $dry_run are always set. Lines that end with & run side by side, within --nj, until `wait`.
set -eEo pipefail

if [[ -z ${PYLBV_CHANNELS:-} ]]; then # called by itself
  number=$(basename "$0")
  exec "$(dirname "$0")/run.sh" "$@" --stage "${number%%_*}" --stop-stage "${number%%_*}"
fi

step() { _request step "$PWD" "$@"; }
from_run() { _request from_run "$@"; }
from_system() { _request from_system "$@"; }

# True if --systems names any of the arguments.
uses() {
  local name systems
  from_run systems
  for name; do [[ " ${systems[*]} " == *" $name "* ]] && return; done
}

# Run a command that is not a step in a dry run too. If it fails, its own message is the run's last.
even_in_dry_run() { _request executed && { "$@" || _request rejected; }; }

# Send a request to the process that runs the stages, and evaluate its answer; see pylbv/recipe/launch/shell.py.
_request() {
  local _token _channel _answer
  read -r -n 1 -u "${PYLBV_CHANNELS% *}" _token
  printf -v _channel %d "'$_token"
  { printf '=%s\0' "$@" && { [[ $1 != step ]] || env -0; } && printf '\0'; } >&"$_channel"
  read -r -d '' -u "$_channel" _answer
  printf %s "$_token" >&"${PYLBV_CHANNELS#* }"
  eval "$_answer"
}

# Unlike a bare `wait`, this does not hang on the `tee` of `exec > >(tee log)`.
_wait_for_jobs() { for _job in $(jobs -p); do wait "$_job" || :; done; }

# In a dry run, succeed if a command may run; pylbv/recipe/resume/commands.py has the rule.
_check_command() { [[ ${BASH_SOURCE[1]:-/utils/stage.sh} == */utils/stage.sh ]] || _request may_run "$1" "$-"; }

from_run exp dry_run
trap '[[ $- != *e* || -z ${BASH_SOURCE[0]:-} ]] || _request failed "${BASH_SOURCE[0]##*/}:$LINENO" "$BASH_COMMAND"' ERR
trap _wait_for_jobs EXIT
if $dry_run; then
  set -o noclobber
  shopt -s extdebug
  trap '_check_command "$BASH_COMMAND" && :' DEBUG # its failure skips the command, and must not count as an error
fi

"""Classify the commands of a stage script: a dry run executes only those that are known to change no file."""

import re
import shlex

_QUOTED = re.compile(r"""\\.|'[^']*'|"(\\.|[^"\\])*"|`[^`]*`""", re.DOTALL)
_TO_FILE = r">+\|?(?![>|&]| */dev/)"
_SHELL_STATE = re.compile(
    r"(\[|test|true|false|:|for|case|break|continue|return|exit|wait|source|\.|cd|pushd|popd|local|declare|readonly"
    r"|export|unset|read|mapfile|readarray|let|set|shopt|shift|printf -v|)( |$)"
)
_READING = re.compile(
    r"(awk|basename|cat|command -v|cut|date|dirname|echo|grep|head|ls|nproc|printf|pwd|readlink|realpath|sed|seq|sort"
    r"|tail|tr|wc|which|<)( |$)"
)
_WRITING = re.compile(r"awk .*(>|system)|sed( .*)? -(\w*i|-in)|sort( .*)? -(\w*o|-out)", re.DOTALL)
_BLOCK_END = r"(?<!\S)(done|fi|esac|\})|(^|[;&|]) *(\((?!\().*)?\)"
# The shell opens such a file before it reports any command of the block.
REDIRECTED_BLOCK = re.compile(rf'(?m)^(?! *#).*({_BLOCK_END})( *\d?(<+|>&) *("[^"]*"|\S+))* *[\d&]?{_TO_FILE}.*')


def find_redirected_step(script: str) -> str | None:
    """Return the first line of `script` that redirects the output of a `step` to a file."""
    pattern = re.compile(rf"""^([^#'"]*([;&|]|\bthen|\bdo))?\s*step [^;&|#'"]*{_TO_FILE}""")
    return next((line for line in script.replace("\\\n", "").split("\n") if pattern.match(_mask_groups(line))), None)


def build_safety_test(command: str, in_substitution: bool) -> str:
    """Return a shell test for whether a dry run may execute `command`; only the shell knows its functions."""
    masked = _mask_groups(command)
    if command.startswith(("[[ ", "((", "for ((")):
        return "true"
    if re.search(_TO_FILE, masked):
        return "false"
    rest = re.sub(r"^(\w+(\[[^]]*\])?\+?=\S*\s*)*", "", masked)  # without leading assignments
    if _SHELL_STATE.match(rest) or (in_substitution and _READING.match(rest) and not _WRITING.search(command)):
        return "true"
    flag = re.fullmatch(r'"?\$\{?([A-Za-z_]\w*)\}?"?', command)
    if flag:
        return f"[[ ${{{flag[1]}:-}} == @(true|false) ]]"
    return f"declare -F -- {shlex.quote(rest.split()[0])} >/dev/null"


def _mask_groups(command: str) -> str:
    """Return `command` with a `%` for each bracketed or quoted part, so that whitespace separates its words."""
    command, count = re.subn(r"\([^()]*\)|\{[^{}]*\}", "%", command)
    return _mask_groups(command) if count else _QUOTED.sub("%", command)

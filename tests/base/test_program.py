import logging
import subprocess
import sys

from pylbv.base.installation import ROOT
from pylbv.base.program import run_with_error_handling
from pylbv.errors import InputError

SCRIPT = """
import soxr
from pylbv.base.program import run_with_error_handling
def create_cycle():
    cycle = [soxr.ResampleStream(8000, 16000, 1)]
    cycle.append(cycle)
raise SystemExit(run_with_error_handling(create_cycle))
"""


def test_run_with_error_handling_exits_quietly_with_uncollected_garbage():
    """Libraries bound with nanobind, as soxr and torch's triton are, list every object that outlives Python."""
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_run_with_error_handling_escapes_control_characters(capsys):
    def fail():
        logging.getLogger("pylbv.test").warning("skipping %s", "łódź\x1b[2J\r.wav")
        raise InputError("first\x9b\nsecond\x07")

    assert run_with_error_handling(fail) == 1
    assert capsys.readouterr().err == "WARNING: skipping łódź\\x1b[2J\\r.wav\nERROR: first\\x9b\nsecond\\x07\n"

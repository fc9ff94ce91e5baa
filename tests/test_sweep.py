"""tools/sweep.py, as a command."""

import json
import subprocess
import sys
from pathlib import Path

SWEEP = Path(__file__).parent.parent / "tools" / "sweep.py"


def sweep(log, *options):
    done = subprocess.run([sys.executable, SWEEP, "--log", log, *options], capture_output=True, text=True, check=False)
    return done, [json.loads(line) for line in log.read_text().splitlines()]


def test_it_outlives_a_program_that_takes_too_long_and_tries_it_again(tmp_path):
    done, records = sweep(tmp_path / "log", "--levels", "tensor", "--count", "2", "--first", "3", "--patience", "0")
    assert done.returncode == 1 and "FAILED tensor:4 " in done.stdout, done.stderr

    done, records = sweep(tmp_path / "log", "--levels", "thread", "vf", "tile", "tensor", "--count", "4")
    assert done.returncode == 0, done.stdout + done.stderr
    passed = [record["name"] for record in records if "hash" in record and "skipped" not in record]
    assert passed == ["tensor:3", "tensor:4", "vf:5", "tile:6", "tensor:7", "thread:8"]

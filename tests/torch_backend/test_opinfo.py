"""A slice of PyTorch's OpInfo suite. `python tools/opinfo.py` runs all of it."""

import subprocess
import sys
from pathlib import Path

ENTRIES = ["diagonal_scatter", "index_add", "nn.functional.max_pool2d", "scatter_reduce.amax", "var"]
WITH_A_WRONG_COSINE = """
import runpy, sys
import pyir.torch
from pyir.frontend.torch.table import TABLE

TABLE["aten::cos"] = lambda call, x: x.map("math.cos") * 1.001
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_some_entries_agree_with_eager_and_a_wrong_one_is_reported():
    """In a process of its own, as importing the suite changes torch's settings."""
    script = Path(__file__).parents[2] / "tools" / "opinfo.py"
    command = [sys.executable, "-c", WITH_A_WRONG_COSINE, script, "--samples=1", *ENTRIES, "cos"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    verdicts = [line.split()[:2] for line in done.stdout.splitlines()[:-1]]
    assert verdicts == [*[["strict", name] for name in ENTRIES], ["WRONG", "cos"]], done.stdout + done.stderr
    assert done.returncode == 1

"""A slice of PyTorch's OpInfo suite. `python tools/opinfo.py` runs all of it."""

import subprocess
import sys
from pathlib import Path

ENTRIES = ["diagonal_scatter", "index_add", "nn.functional.max_pool2d", "scatter_reduce.amax", "var"]


def test_some_entries_agree_with_eager():
    """In a process of its own, as importing the suite changes torch's settings."""
    script = Path(__file__).parents[2] / "tools" / "opinfo.py"
    done = subprocess.run(
        [sys.executable, script, "--samples=1", *ENTRIES], capture_output=True, text=True, timeout=280
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{len(ENTRIES)} strict" in done.stdout, done.stdout

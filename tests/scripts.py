"""Runs a script in a process of its own. That is forked from one that has imported pyir, which saves a second."""

import multiprocessing
import os
import runpy
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pyir"])
_SECONDS = 280


def _main(script, folder):
    os.chdir(folder)
    for stream, name in ((sys.stdout, "stdout"), (sys.stderr, "stderr")):
        os.dup2(os.open(f".{name}", os.O_WRONLY | os.O_CREAT), stream.fileno())
    multiprocessing.set_start_method(None, force=True)
    sys.argv, sys.path[:0] = [script], [os.path.dirname(script)]
    runpy.run_path(script, run_name="__main__")


def output_of(script, folder):
    """It runs in `folder`, and must succeed."""
    process = _CONTEXT.Process(target=_main, args=(str(script), folder))
    process.start()
    process.join(_SECONDS)
    status = process.exitcode
    process.kill()
    assert status == 0, (folder / ".stderr").read_text()
    return (folder / ".stdout").read_text()

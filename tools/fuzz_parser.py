"""Fuzzes one of the parsers of users' text and files, with atheris. tools/parsers/ has their seeds and properties.

    python tools/fuzz_parser.py formula --seconds 60     # keeps its corpus and findings in build/fuzz/formula/
    python tools/fuzz_parser.py formula FILE...          # checks these inputs again, with tracebacks

Any input may be refused, but only with pyir's own error. Another exception, a warning, or five seconds
on one input is a finding. The first for each line of code is kept, and the run goes on.
"""

import argparse
import gc
import importlib
import os
import random
import resource
import signal
import sys
import time
import traceback
import types
import warnings
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

TEXT = ["pyir.text", "pyir.ir", "pyir.registry", "pyir.passes.verifier"]
TILES, TENSORS = ["pyir.ops.tile", "pyir.index"], ["pyir.ops.tensor", "pyir.ops.host", "pyir.index"]
PARSERS = {  # the module in tools/parsers/, and those whose coverage leads the search
    "thread": ("pyir_text", TEXT),
    "tile": ("pyir_text", TEXT + TILES),
    "formula": ("pyir_text", TEXT + TENSORS),
    "program": ("pyir_text", TEXT + TENSORS),
    "tile-lowered": ("pyir_text", ["pyir.ops.tile"]),
    "formula-lowered": ("pyir_text", ["pyir.ops.tensor"]),
    "ckdsl": ("rocke_text", [*TEXT, "pyir.frontend.rocke"]),
    "expression": ("strings", ["pyir.index"]),
    "pipeline": ("strings", ["pyir.text", "pyir.passes.script", "pyir.passes.definition", "pyir.registry.schema"]),
    "pattern": ("strings", ["pyir.passes.patterns", "pyir.passes.rewrite", "pyir.registry.schema", "pyir.ir.literals"]),
    "einsum": ("strings", ["pyir.frontend.contractions"]),
    "target": ("strings", ["pyir.targets", "pyir.ir.errors"]),
    "printf": ("strings", ["pyir.ops.printing", "pyir.text"]),
    "dtype": ("strings", ["pyir.frontend.arrays"]),
    "bindings": ("files", ["pyir.cli.bindings", "pyir.cli.sources", "pyir.cli.arrays"]),
    "arrays": ("files", ["pyir.cli.bindings", "pyir.cli.arrays", "zipfile", "numpy.lib._format_impl"]),
    "directives": ("files", ["pyir.testing.files", "pyir.testing.matching"]),
    "cache": ("files", ["pyir.codegen.cache"]),
}
MOST_SECONDS, MOST_MEMORY = 5, 4 << 30


class Stopped(BaseException):
    """No `except Exception` of pyir's can turn it into a refusal."""


def stop(reason):
    raise Stopped(reason)


def check(subject, data):
    from pyir import Error

    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
    try:
        subject.check(data)
    except Error as error:
        cause = error.__cause__  # passes and rules report what they did not expect as their own failure
        if cause is not None and not isinstance(cause, Error):
            raise cause from None
        return False
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return True


def instrument(modules):
    """atheris's own choice of what to instrument goes by whole packages, and all of pyir is too slow."""
    for thing in gc.get_objects():
        if type(thing) is types.FunctionType and thing.__globals__.get("__name__", "").startswith(tuple(modules)):
            atheris.instrument_func(thing)


def fuzz(subject, seeds, watched, seconds):
    from parsers import text_of

    instrument(watched)
    findings, runs, accepted, start = set(), 0, 0, time.process_time()

    def encoded(text):
        return text.encode(errors="surrogateescape")

    def mutate(data, most, seed):
        """Mostly whole tokens and lines, because random bytes seldom get past the first line."""
        rng = random.Random(seed)
        if rng.random() < 0.2:
            return atheris.Mutate(data, most)
        return encoded(subject.mutate(rng, rng.choice(seeds) if rng.random() < 0.4 else text_of(data), seeds))[:most]

    def run(data):
        nonlocal runs, accepted
        runs += 1
        try:
            accepted += check(subject, data)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [own for own in frames if own.filename.startswith(str(ROOT)) and own.filename != __file__][-1]
            if (name := f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}") not in findings:
                findings.add(name)
                Path("findings", name).write_bytes(data)
                print(f"finding {name}: {error!s:.200}", flush=True)
        if (spent := time.process_time() - start) > seconds:
            print(f"{runs} inputs in {spent:.0f} s, {accepted} accepted, {len(findings)} findings", flush=True)
            os._exit(bool(findings))  # libFuzzer never returns

    for folder in ("corpus", "findings"):
        os.makedirs(folder, exist_ok=True)
    for number, seed in enumerate(seeds):
        Path("corpus", f"seed-{number}").write_bytes(encoded(seed))
    flags = ["-len_control=0", f"-max_len={subject.most_bytes}", "-rss_limit_mb=0", "corpus"]
    atheris.Setup([sys.argv[0], *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parser", choices=PARSERS)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    options = parser.parse_args()
    module, watched = PARSERS[options.parser]
    subject = importlib.import_module(f"parsers.{module}").SUBJECTS[options.parser]
    inputs = [path.read_bytes() for path in options.files]
    os.makedirs(folder := options.folder / options.parser, exist_ok=True)
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    signal.signal(signal.SIGVTALRM, lambda *_: stop("it takes too long"))
    warnings.simplefilter("always")
    for category in (SyntaxWarning, DeprecationWarning):  # Python's parser and NumPy add these to some refusals
        warnings.simplefilter("ignore", category)
    warnings.showwarning = lambda message, *_: stop(repr(message))
    seeds = [seed for seed in subject.seeds() if len(seed) <= subject.most_bytes]  # some checks need the files made
    if not inputs:
        fuzz(subject, seeds, watched, options.seconds)
    for path, data in zip(options.files, inputs, strict=True):
        try:
            print(path, "passes" if check(subject, data) else "is refused")
        except (Exception, Stopped):
            print(path, traceback.format_exc())


if __name__ == "__main__":
    main()

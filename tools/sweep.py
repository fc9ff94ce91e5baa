"""Checks generated programs of all four levels, in bulk. tests/generated.py draws them and holds the checks.

    python tools/sweep.py --count 100000 --log sweep.jsonl      # goes on after the last seed in the log
    python tools/sweep.py --device cuda --jobs 14 --seconds 60
    python tools/sweep.py tile:4711                             # one program again, with its text and traceback

A seed decides the program, its passes and, without a GPU, its target.
"""

import argparse
import collections
import gc
import hashlib
import itertools
import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import statistics
import sys
import time
import traceback
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import pyir
from pyir.runtime.launch import choose_device, choose_target
from tests.generated import LEVELS, Unsuitable

# The cheap levels come up most. The length shares no factor with the number of targets, so each level meets them all.
MIX = (*("thread", "vf", "thread", "tile", "thread", "thread", "tensor", "thread") * 50, "products")
GPUS = ("hip", "cuda")


def drawn(name, options):
    level, seed = name.split(":")
    if options.device in GPUS:
        target = choose_target(choose_device(options.device, [])[0], options.target)
    else:
        target = pyir.TARGETS[options.target or list(pyir.TARGETS)[int(seed) % len(pyir.TARGETS)]]
    return LEVELS[level](int(seed), target, options.device, options.exact or options.device != "sim")


def outcome(name, options):
    record = {"name": name}
    try:
        case = drawn(name, options)
        body = case.text.split("{\n", 1)[1]  # the first lines may hold the seed
        digest = hashlib.blake2b(body.encode(), digest_size=8).hexdigest()
        record |= {"target": case.target.name, "hash": digest, "ops": sum(1 for _ in case.kernel.walk())}
        case.check()
    except Unsuitable as reason:
        record["skipped"] = str(reason)
    except Exception as error:
        record["failed"] = "".join(traceback.format_exception_only(error)).strip()[:600]
    return record


def serve(connection, options):
    os.setpgrp()  # so that LLVM's process can be ended with this one
    warnings.simplefilter("ignore", pyir.SpillWarning)
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    while name := connection.recv():
        connection.send(outcome(name, options))


class Worker:
    """A process that checks one program at a time. It is replaced if it ends or hangs, or may have spoilt a GPU."""

    def __init__(self, options):
        self.options, self.name, self.deadline = options, None, None
        self.start()

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, self.options))
        self.process.start()
        theirs.close()

    def stop(self):
        try:
            os.killpg(self.process.pid, signal.SIGKILL)
        except ProcessLookupError:  # it has not made its group yet, or all of that has ended
            self.process.kill()
        self.process.join()

    def give(self, name):
        self.name, self.deadline = name, time.monotonic() + self.options.patience
        self.connection.send(name)

    def take(self):
        """The record of its program; None if that is still under way."""
        if not self.connection.poll():
            is_late = time.monotonic() > self.deadline
            return self.replaced({"failed": f"no answer in {self.options.patience} s"}) if is_late else None
        try:
            record = self.connection.recv()
        except (EOFError, ConnectionError):
            return self.replaced({"failed": "it ended the process"})
        return self.replaced(record) if "failed" in record and self.options.device in GPUS else record

    def replaced(self, record):
        self.stop()
        self.start()
        return {"name": self.name, **record}


def records_of(names, options):
    """When the time is up it begins no more programs, and waits for those under way."""
    end = time.monotonic() + options.seconds
    names = itertools.takewhile(lambda _: time.monotonic() < end, names)
    workers = [Worker(options) for _ in range(options.jobs)]
    idle, busy = list(workers), []
    try:
        while True:
            while idle and (name := next(names, None)):
                busy.append(idle.pop())
                busy[-1].give(name)
            if not busy:
                return
            multiprocessing.connection.wait([worker.connection for worker in busy], timeout=min(1, options.patience))
            for worker in list(busy):
                if record := worker.take():
                    busy.remove(worker)
                    idle.append(worker)
                    yield record
    finally:
        for worker in workers:
            worker.stop()


def report(records):
    passed = [record for record in records if not record.keys() & {"failed", "skipped"}]
    print(f"{'level':8}{'passed':>9}{'distinct':>10}{'failed':>8}{'skipped':>9}{'median ops':>12}{'most ops':>10}")
    for level in [*LEVELS, ""]:
        own = [record for record in records if record["name"].startswith(level)]
        good = [record for record in passed if record["name"].startswith(level)]
        ops = list({record["hash"]: record["ops"] for record in good}.values())
        failed, skipped = (sum(key in record for record in own) for key in ("failed", "skipped"))
        sizes = f"{statistics.median(ops or [0]):12.0f}{max(ops, default=0):10}"
        print(f"{level or 'all':8}{len(good):9}{len(ops):10}{failed:8}{skipped:9}{sizes}")
    targets = collections.Counter(record["target"] for record in passed)
    print("passed:", ", ".join(f"{count} on {target}" for target, count in sorted(targets.items())))
    reasons = collections.Counter(record["skipped"].split(":")[0] for record in records if "skipped" in record)
    print("skipped:", ", ".join(f"{count} {reason}" for reason, count in reasons.most_common()) or "none")


def sweep(options):
    """The records by name, the log's included. The programs that failed in the log come first."""
    lines = options.log.read_text().splitlines() if options.log.is_file() else []
    records = {record["name"]: record for record in map(json.loads, lines)}
    first = max([options.first, *[int(name.split(":")[1]) + 1 for name in records]])
    failed = [name for name, record in records.items() if "failed" in record]
    fresh = (f"{options.levels[seed % len(options.levels)]}:{seed}" for seed in range(first, first + options.count))
    with options.log.open("a", buffering=1) as log:
        for record in records_of(itertools.chain(failed, fresh), options):
            records[record["name"]] = record
            print(json.dumps(record), file=log)
            if "failed" in record:
                print(f"FAILED {record['name']} on {record.get('target', '?')}: {record['failed']}", flush=True)
    return records


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", nargs="?", help="LEVEL:SEED, to check that one in this process")
    parser.add_argument("--device", default="sim", choices=("sim", "llvm", *GPUS))
    parser.add_argument("--target", choices=pyir.TARGETS, help="by default the GPU's, or each in turn")
    parser.add_argument("--exact", action="store_true", help="draw as for a GPU: no op with an error bound")
    parser.add_argument("--levels", nargs="+", choices=LEVELS, default=MIX, help="the seeds go to these in turn")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1_000_000, help="the most seeds to try")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to begin no more programs")
    parser.add_argument("--patience", type=float, default=120, help="the seconds that one program may take")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="gets a line of JSON for each program")
    options = parser.parse_args()
    os.environ["PYIR_CACHE_DIR"] = ""
    if options.program:
        case = drawn(options.program, options)
        print(f"// target: {case.target}\n{case.text}", flush=True)
        case.check()
        return 0
    records = list(sweep(options).values())
    report(records)
    return int(any("failed" in record for record in records))


if __name__ == "__main__":
    sys.exit(main())

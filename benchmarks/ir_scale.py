"""Build, verify, CSE, simplify, print and parse on a large integer kernel, beside xDSL. Needs xdsl.

Both get the same program: a chain in which a fifth of the ops repeat an earlier one and a fifth add zero or
multiply by one. Each framework runs in a fresh process, and times are CPU seconds.
It takes about four minutes.
"""

import gc
import io
import json
import os
import resource
import subprocess
import sys
import time
from importlib.metadata import version
from statistics import median

from support import machine, table

OPS_IN_A_ROUND = 5
PHASES = ("build", "verify", "print", "parse", "CSE", "simplify")


def chain(ops, x, y, zero, one, add, mul, xor):
    value = x
    for round in range(ops // OPS_IN_A_ROUND):
        first, repeated = add(value, y), add(value, y)
        mixed = xor(mul(first, repeated), x)
        value = add(mixed, zero) if round % 2 else mul(mixed, one)
    return value


class Pyir:
    def __init__(self):
        import pyir

        self.pyir = pyir

    def build(self, ops):
        pyir = self.pyir
        b = pyir.IRBuilder("chain", block_size=1)
        x, y, out = b.param("x", pyir.I32), b.param("y", pyir.I32), b.param("out", pyir.PtrType(pyir.I32))
        b.global_store(out, 0, chain(ops, x, y, b.const_i32(0), b.const_i32(1), b.add, b.mul, b.xor))
        self.kernel = b.kernel

    def verify(self):
        self.pyir.verify(self.kernel)

    def print(self):
        self.text = str(self.kernel)

    def parse(self):
        self.parsed = self.pyir.parse(self.text)

    def cse(self):
        self.pyir.Pipeline("cse").run(self.kernel)

    def simplify(self):
        self.pyir.Pipeline("fold").run(self.kernel)

    def arithmetic_left(self):
        return sum(op.name in ("arith.add", "arith.mul", "arith.xor") for op in self.kernel.walk())


class Xdsl:
    def __init__(self):
        from xdsl.context import Context
        from xdsl.dialects import arith, builtin, func
        from xdsl.parser import Parser
        from xdsl.printer import Printer
        from xdsl.transforms.canonicalize import CanonicalizePass
        from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

        self.arith, self.builtin, self.func, self.parser, self.printer = arith, builtin, func, Parser, Printer
        self.passes = CommonSubexpressionElimination(), CanonicalizePass()
        self.context = Context()
        for dialect in (builtin.Builtin, arith.Arith, func.Func):
            self.context.load_dialect(dialect)

    def build(self, ops):
        arith, i32 = self.arith, self.builtin.i32
        function = self.func.FuncOp("chain", ((i32, i32), (i32,)))
        block = function.body.block

        def emitter(make):
            def emit(*operands):
                block.add_op(op := make(*operands))
                return op.result

            return emit

        constant = emitter(arith.ConstantOp.from_int_and_width)
        operators = map(emitter, (arith.AddiOp, arith.MuliOp, arith.XOrIOp))
        block.add_op(self.func.ReturnOp(chain(ops, *block.args, constant(0, 32), constant(1, 32), *operators)))
        self.module = self.builtin.ModuleOp([function])

    def verify(self):
        self.module.verify()

    def print(self):
        stream = io.StringIO()
        self.printer(stream).print_op(self.module)
        self.text = stream.getvalue()

    def parse(self):
        self.parsed = self.parser(self.context, self.text).parse_module()

    def cse(self):
        self.passes[0].apply(self.context, self.module)

    def simplify(self):
        self.passes[1].apply(self.context, self.module)

    def arithmetic_left(self):
        return sum(op.name in ("arith.addi", "arith.muli", "arith.xori") for op in self.module.walk())


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(framework, ops):
    """Runs in the child."""
    subject, result = {"pyir": Pyir, "xdsl": Xdsl}[framework](), {}
    before = peak_megabytes()
    for phase in PHASES:
        gc.collect()
        start = time.process_time()
        getattr(subject, phase.lower())(*[ops] * (phase == "build"))
        gc.collect(1)  # each phase pays for the young objects that it leaves to the collector
        result[phase] = time.process_time() - start
        if phase == "build":
            result["memory of the IR"] = peak_megabytes() - before
    result["peak memory"] = peak_megabytes() - before
    assert subject.arithmetic_left() == ops // OPS_IN_A_ROUND * 3, "both must do the same work"
    return result


def medians(*runs, rounds=3):
    """The runs take turns, so that a machine whose speed drifts treats all alike."""
    commands = [[sys.executable, __file__, framework, str(ops)] for framework, ops in runs]
    results = [[json.loads(subprocess.check_output(command)) for command in commands] for _ in range(rounds)]
    return [
        {key: median(sample[key] for sample in samples) for key in samples[0]} for samples in zip(*results, strict=True)
    ]


def main():
    ours, large, theirs = medians(("pyir", 100_000), ("pyir", 1_000_000), ("xdsl", 100_000))
    print(f"{machine()}, xDSL {version('xdsl')}\n")
    rows = [[p, ours[p] * 10, theirs[p] * 10, theirs[p] / ours[p], large[p] / ours[p] / 10] for p in PHASES]
    print(table(["100,000 ops", "pyir µs/op", "xDSL µs/op", "times faster", "cost an op at a million"], rows), "\n")
    rows = [[m, round(ours[m]), round(theirs[m]), ours[m] / theirs[m]] for m in ("memory of the IR", "peak memory")]
    print(table(["beyond imports", "pyir MB", "xDSL MB", "share"], rows))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))), flush=True)
        os._exit(0)  # freeing millions of objects would take longer than the phases
    else:
        main()

"""What the benchmarks share: timing, tables, and Triton compiled for an AMD target without a GPU."""

import functools
import gc
import os
import platform
import re
import statistics
import tempfile
import time
from collections import Counter, defaultdict

import attrs

import pyir
from pyir.codegen.report import opcodes_in

LOOP_HEADER = ["VGPRs", "scratch", "main loop", "of them matrix", "instructions"]

os.environ["PYIR_CACHE_DIR"] = ""  # so that a compile that is timed is a real one


def median_seconds(*functions, repeats=9):
    """The median time of each function. They take turns, so that a busy machine slows all alike."""
    times = [[] for _ in functions]
    for round in range(repeats + 1):
        for function, samples in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            if round:  # the first round warms up
                samples.append(time.perf_counter() - start)
    return [statistics.median(samples) for samples in times]


def table(header, rows):
    """A Markdown table."""
    cells = [[f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def machine():
    try:
        with open("/proc/cpuinfo") as info:
            name = re.search(r"model name\s*: (.*)", info.read())[1]
    except (OSError, TypeError):
        name = platform.processor()
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def _matrix_count(opcodes):
    return sum("mfma" in opcode or "wmma" in opcode for opcode in opcodes)


@attrs.frozen
class Counts:
    """Static counts of one AMD kernel, taken from its assembly in the same way for pyir and for Triton."""

    asm: str
    opcodes: Counter
    vgprs: int
    scratch: int

    @classmethod
    def of(cls, asm, target="gfx942"):
        # Triton's kernels open with a stub for firmware that cannot preload arguments; it is not counted.
        body = re.sub(r"\A.*?\ts_branch\s+\.LBB0_0\n", "", asm, count=1, flags=re.DOTALL) if ".LBB0_0:" in asm else asm
        vgprs, scratch = (
            int(re.search(rf"\.{key}:\s+(\d+)", asm)[1]) for key in ("vgpr_count", "private_segment_fixed_size")
        )
        return cls(asm, Counter(opcodes_in(body, pyir.TARGETS[target])), vgprs, scratch)

    @property
    def instructions(self):
        return self.opcodes.total()

    @property
    def main_loop(self):
        """The opcodes of the loop with the most matrix instructions, those of its branches included."""
        loops = defaultdict(list)
        for block in re.split(r"^(?=\.LBB\d+_\d+:|; %bb\.)", self.asm, flags=re.MULTILINE):
            if header := re.search(r"\A\.L(BB\w+):.*(?:\n\s+;.*)*Loop Header|in Loop: Header=(BB\w+)", block):
                loops[header[1] or header[2]] += re.findall(r"^\t([a-z]\w+)", block, re.MULTILINE)
        return max(loops.values(), key=_matrix_count)

    @property
    def row(self):
        """The cells under `LOOP_HEADER`."""
        return self.vgprs, self.scratch, len(self.main_loop), _matrix_count(self.main_loop), self.instructions

    def matching(self, pattern):
        return sum(count for opcode, count in self.opcodes.items() if re.match(pattern, opcode))


@functools.cache
def _layout_caches():
    caches = [each for each in gc.get_objects() if type(each) is type(_layout_caches)]
    return [cache for cache in caches if cache.__module__.startswith(("pyir.index", "pyir.ops.tile"))]


def forget_layouts():
    """No layout, swizzle or index expression is remembered from the last compile."""
    for cache in _layout_caches():
        cache.cache_clear()


def compile_afresh(kernel, target):
    forget_layouts()
    return pyir.compile(kernel, target)


def beside_peers(title, own, peers, *, repeats=7):
    """A table of counts and compile times. `own` gives a binary, and each of `peers` assembly."""
    listings = {"pyir": own().asm} | {name: peer() for name, peer in peers.items()}
    times = median_seconds(own, *peers.values(), repeats=repeats)
    rows = [
        (name, *Counts.of(asm).row, f"{seconds * 1e3:.0f}", seconds / times[0])
        for (name, asm), seconds in zip(listings.items(), times, strict=True)
    ]
    return table([title, *LOOP_HEADER, "compile ms", "times pyir's"], rows)


def triton_for_amd(function, signature, constants, *, aligned=(), small=(), target="gfx942", **options):
    """Compile a `@triton.jit` function, uncached, and give its assembly.

    `aligned` names arguments that are multiples of 16, and `small` pointers to less than 2 GB, for which
    Triton uses buffer instructions.
    """
    import triton
    from triton.backends.compiler import GPUTarget

    hints = {
        (position,): [["tt.divisibility", 16]] * (name in aligned) + [["tt.pointer_range", 32]] * (name in small)
        for position, name in enumerate(function.arg_names)
    }
    source = triton.compiler.ASTSource(function, signature | dict.fromkeys(constants, "constexpr"), constants, hints)
    with tempfile.TemporaryDirectory() as cache, triton.knobs.cache.scope(), triton.knobs.compilation.scope():
        triton.knobs.cache.dir, triton.knobs.compilation.always_compile = cache, True
        gpu = GPUTarget("hip", target, pyir.TARGETS[target].wave_size)
        return triton.compile(source, target=gpu, options=options).asm["amdgcn"]

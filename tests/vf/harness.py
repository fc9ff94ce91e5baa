"""Runs one program, `program(vf, io)`, both as a kernel and on the model, and compares what it emits.

Each wave of the kernel has inputs of its own, drawn by hypothesis.
"""

import functools
import os

import attrs
import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from ml_dtypes import finfo

import pyir
from pyir import BF16, F16, F32, I8, I16, I32, U8, U16, U32, IRBuilder, PtrType
from pyir.ir.types import ScalarType
from pyir.passes.prepare import prepare
from tests.support import bits, ulps
from tests.vf import model

INTS, FLOATS = (I8, U8, I16, U16, I32, U32), (F16, BF16, F32)
DTYPES = INTS + FLOATS
BLOCKS, WAVES = 3, 2
CASES = BLOCKS * WAVES
TILE_BYTES = 1024
UNTOUCHED = 0xA5


def lanes(dtype):
    return 256 // dtype.nbytes


def modelled(name):
    """The dtypes for which the model defines an op."""
    return [dtype for dtype in DTYPES if dtype.dtype in model.MODELLED_DTYPES[name]]


def _edge_values(dtype):
    if not dtype.is_float:
        limits = np.iinfo(dtype.dtype)
        near_powers = [
            sign * 2**power + step for power in (7, 8, 11, 15, 16, 24) for sign in (1, -1) for step in (-1, 0, 1)
        ]
        # Halfway between two floats of 8 or of 24 digits, and beside that by less than an f64 can tell.
        near_ties = [2**62 + 2**half + step for half in (54, 38) for step in (-1, 0, 1)] * (dtype.bits == 64)
        values = [0, 1, -1, 2, limits.min, limits.max, *near_powers, *near_ties, *[-tie for tie in near_ties]]
        return np.array([value % 2**64 for value in values], np.uint64).astype(dtype.dtype)
    info = finfo(dtype.dtype)
    sizes = [0, 1, 0.5, 1.5, 2.5, 255.5, 257, 65504, 65520, 2**31, 2**32 + 512, 2**-25, np.inf, np.nan]
    sizes += [float(size) for size in (info.max, info.smallest_normal, info.smallest_subnormal)]
    return np.array([sign * size for size in sizes for sign in (1.0, -1.0)]).astype(dtype.dtype)


def _elements(rng, dtype, style, picked):
    """A tile. Tame ones keep sums finite, and tied ones have equal lanes and lie halfway between coarser floats."""
    count, unsigned = TILE_BYTES // dtype.nbytes, f"u{dtype.nbytes}"
    noise = np.frombuffer(rng.bytes(TILE_BYTES), unsigned)
    tame = (rng.standard_normal(count) * (4 if dtype.is_float else 40)).astype(np.float32)
    tame = tame.astype(dtype.dtype) if dtype.is_float else tame.astype(np.int64).astype(dtype.dtype)
    if style == "tame":
        return tame
    shift = rng.integers(0, dtype.bits, count).astype(unsigned)
    short = (bits(tame) if dtype.is_float else noise) >> shift << shift
    if style == "tied":
        return rng.choice(short[:8], count).view(dtype.dtype)
    edges = np.concatenate([bits(_edge_values(dtype)), np.array(picked, np.uint32).astype(unsigned)])
    return np.choose(rng.integers(0, 4, count), [noise, bits(tame), short, rng.choice(edges, count)]).view(dtype.dtype)


def _mask_bytes(rng, style):
    if style == "prefix":
        chosen = np.arange(256) < rng.integers(0, 257, (4, 1))
    else:
        chosen = rng.random((4, 256)) < {"none": 0, "sparse": 0.02, "half": 0.5, "dense": 0.95, "all": 1}[style]
    return np.packbits(chosen, axis=1, bitorder="little").ravel()


@attrs.frozen
class Inputs:
    seed: int
    picked: tuple[int, ...]
    mask_styles: tuple[str, ...]

    @functools.lru_cache(64)  # noqa: B019
    def array(self, name):
        """A row for each case: of masks, of random words, or of a dtype's elements."""
        rng = np.random.default_rng([self.seed, *str(name).encode()])
        if name == "masks":
            return np.stack([_mask_bytes(rng, style) for style in self.mask_styles])
        if name == "words":
            return rng.integers(0, 2**31, (CASES, 16), np.int32)
        with np.errstate(all="ignore"):
            styles = ("wild", "tame", "wild", "tied", "wild", "wild")
            return np.stack([_elements(rng, name, style, self.picked) for style in styles])


INPUTS = st.builds(
    Inputs,
    st.integers(0, 2**32),
    st.lists(st.integers(0, 2**32 - 1) | st.floats(width=32).map(lambda x: int(bits(np.float32(x)))), max_size=8).map(
        tuple
    ),
    st.permutations(["half", "all", "dense", "prefix", "sparse", "none"]).map(tuple),
)


@attrs.frozen
class Output:
    """`ulp` is None for a comparison by bits. With 0, any NaN also equals any other."""

    label: str
    dtype: ScalarType
    ulp: float | None = None


class _IO:
    """What a program reads and writes through. Only the kernel needs loads and stores for its variables."""

    def tile(self, dtype):
        return self._input(dtype, dtype)

    def count(self, low, high, slot=0):
        """A run-time integer from `low` to `high`."""
        return self._element("words", I32, slot) % (high - low + 1) + low

    def scalar(self, dtype, slot=0):
        return self._element(dtype, dtype, slot)


class _KernelIO(_IO):
    def __init__(self):
        self.b = b = IRBuilder("vf_case", waves=WAVES)
        self.vf, self.case = b.vf, b.block_id_x() * WAVES + b.wave_id()
        self.inputs, self.out, self.outputs = {}, {}, []

    def build(self, program):
        with self.vf.scope():
            self.every = self.vf.CreateMask(dtype=U8)
            program(self.vf, self)
        return self.b.kernel

    def _param(self, name, dtype):
        if name not in self.inputs:
            self.inputs[name] = self.b.param(f"in_{name}", PtrType(dtype), readonly=True, noalias=True)
        return self.inputs[name], self.case * {"masks": 128, "words": 16}.get(name, TILE_BYTES // dtype.nbytes)

    def _input(self, name, dtype):
        return self.vf.Cursor(*self._param(name, dtype))

    def _element(self, name, dtype, slot):
        pointer, row = self._param(name, dtype)
        return self.b.global_load(pointer, row + slot)

    def register(self, dtype, slot=0):
        return self.vf.LoadAlign(self.vf.RegTensor(dtype=dtype), self.tile(dtype), slot * lanes(dtype))

    def mask(self, slot=0, dtype=F32):
        return self.vf.LoadAlign(self.vf.MaskReg(dtype=dtype), self._input("masks", U8), 32 * slot)

    def emit(self, label, register, ulp=None):
        self.vf.StoreAlign(register, self.every, self.output(label, register.type.element, 256, ulp))

    def emit_mask(self, label, mask):
        self.vf.StoreAlign(mask, None, self.output(label, U8, 32))

    def output(self, label, dtype, nbytes=TILE_BYTES, ulp=None):
        """A cursor at memory of this case's own, all of which is compared."""
        if dtype not in self.out:
            self.out[dtype] = [self.b.param(f"out_{dtype}", PtrType(dtype), noalias=True), 0]
        pointer, start = self.out[dtype]
        count = nbytes // dtype.nbytes
        self.out[dtype][1] += CASES * count
        self.outputs.append((Output(label, dtype, ulp), slice(start, start + CASES * count)))
        return self.vf.Cursor(pointer, self.case * count + start)

    def repeat(self, count, body):
        with self.b.scf_for(0, count) as index:
            body(index)

    def branch(self, condition, then, otherwise):
        with self.b.scf_if_else(condition) as sides:
            for side, body in zip(sides, (then, otherwise), strict=True):
                with side:
                    body()


class _Model:
    """The model, taking pyir's dtypes."""

    def __getattr__(self, name):
        def call(*operands, **named):
            named = {key: value.dtype if isinstance(value, ScalarType) else value for key, value in named.items()}
            return getattr(model, name)(*operands, **named)

        return call


class _ModelIO(_IO):
    vf = _Model()

    def __init__(self, inputs, case):
        self.inputs, self.case, self.outputs = inputs, case, []

    def _input(self, name, dtype):
        return model.Cursor(model.Tile(self.inputs.array(name)[self.case]))

    def _element(self, name, dtype, slot):
        return self.inputs.array(name)[self.case, slot]

    def register(self, dtype, slot=0):
        return model.Register.of(self.inputs.array(dtype)[self.case].reshape(-1, lanes(dtype))[slot])

    def mask(self, slot=0, dtype=F32):
        packed = self.inputs.array("masks")[self.case].reshape(-1, 32)[slot]
        return model.Mask(dtype.dtype).assign(np.unpackbits(packed, bitorder="little"))

    def emit(self, label, register, ulp=None):
        self.outputs.append(register.lanes)

    def emit_mask(self, label, mask):
        self.outputs.append(mask.bytes)

    def output(self, label, dtype, nbytes=TILE_BYTES, ulp=None):
        tile = model.Tile(np.full(nbytes, UNTOUCHED, np.uint8), dtype.dtype)
        self.outputs.append(tile.elements)
        return model.Cursor(tile)

    def repeat(self, count, body):
        for index in range(count):
            body(index)

    def branch(self, condition, then, otherwise):
        then() if condition else otherwise()


def _compare(output, actual, expected):
    wrong = bits(actual) != bits(expected)
    if output.ulp is not None and output.dtype.is_float and wrong.any():
        with np.errstate(all="ignore"):
            wrong &= ~(np.isnan(actual) & np.isnan(expected))
            if output.ulp:  # the model has rounded too, by up to half a step
                wrong &= ulps(actual, expected.astype(np.float64)) > output.ulp - 0.5
    if wrong.any():
        case, lane = np.argwhere(wrong)[0]
        got, wanted = (f"{array[case, lane]} ({bits(array)[case, lane]:#x})" for array in (actual, expected))
        return f"{output.label}: {wrong.sum()} lanes differ; case {case}, lane {lane} is {got}, not {wanted}"
    return None


class Program:
    """A program, lowered once for a device."""

    def __init__(self, device, program):
        self.device, self.program = device, program
        self.io = _KernelIO()
        kernel = self.io.build(program)
        if device.name == "sim":
            self.lowered = prepare(kernel, device.target, device.pipeline or "", until="evaluate")
        else:
            self.lowered = pyir.compile(kernel, device.target)

    def check(self, inputs):
        io = self.io
        outs = {
            dtype: np.full(count * dtype.nbytes, UNTOUCHED, np.uint8).view(dtype.dtype)
            for dtype, (_, count) in io.out.items()
        }
        args = {f"in_{name}": inputs.array(name) for name in io.inputs} | {f"out_{d}": out for d, out in outs.items()}
        pyir.launch(self.lowered, BLOCKS, args, **self.device.options, verify=False)
        models = [_ModelIO(inputs, case) for case in range(CASES)]
        for reference in models:
            self.program(reference.vf, reference)
        failures = []
        for number, (output, where) in enumerate(io.outputs):
            expected = np.stack([reference.outputs[number] for reference in models])
            failures.append(_compare(output, outs[output.dtype][where].reshape(CASES, -1), expected))
        assert failures and not any(failures), "\n".join(filter(None, failures))


def few_examples(count):
    """Shrinking a seed shows nothing. HYPOTHESIS_EFFORT multiplies the examples."""
    effort = int(os.environ.get("HYPOTHESIS_EFFORT", "1"))
    return settings(max_examples=count * effort, phases=[Phase.generate])


def check(device, program, examples=2):
    prepared = Program(device, program)
    few_examples(examples)(given(INPUTS)(lambda inputs: prepared.check(inputs)))()

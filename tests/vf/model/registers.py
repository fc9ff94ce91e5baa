"""Vector registers, masks, and the ops that declare them."""

import contextlib

import numpy as np

from .elements import F32, UNSIGNED_OF_WIDTH, as_dtype, narrow, require, require_one_of, widen

REGISTER_BYTES = 256
BLOCK_BYTES = 32
BLOCKS = REGISTER_BYTES // BLOCK_BYTES
MODES = ("ZEROING", "MERGING")


class _Variable:
    """256 cells, a register's bytes or a mask's bits, undefined until written."""

    def __init__(self, dtype=F32):
        self.dtype = as_dtype(dtype)
        self.width = self.dtype.itemsize
        self.lane_count = REGISTER_BYTES // self.width
        self._cells = None

    @property
    def cells(self):
        require(self._cells is not None, f"a {type(self).__name__.lower()} is read before any write")
        return self._cells

    def _replace(self, cells):
        # Never in place, so that what an op has read survives its own writes when operands coincide.
        self._cells = cells.reshape(REGISTER_BYTES).copy()
        self._cells.flags.writeable = False
        return self


class Register(_Variable):
    @classmethod
    def of(cls, values, dtype=None):
        """A register whose first lanes hold values, bit for bit if they have its dtype, and the rest 0."""
        values = np.asarray(values)
        register = cls(values.dtype if dtype is None else dtype)
        lanes = np.zeros(register.lane_count, register.dtype)
        lanes[: len(values)] = values if values.dtype == register.dtype else narrow(values, register.dtype)
        return register.assign(lanes)

    @property
    def bytes(self):
        return self.cells

    @property
    def lanes(self):
        return self.cells.view(self.dtype)

    @property
    def values(self):
        """The lanes as float64 or int64."""
        return widen(self.lanes)

    def unsigned(self, width=None):
        return self.cells.view(UNSIGNED_OF_WIDTH[width or self.width])

    def assign(self, array):
        """Takes the 256 bytes of an array of any dtype."""
        return self._replace(np.ascontiguousarray(array).view(np.uint8))

    def assign_active(self, lanes, active, mode="ZEROING"):
        require_one_of("mode", mode, MODES)
        inactive = self.unsigned() if mode == "MERGING" and not active.all() else 0
        return self.assign(np.where(active, lanes.view(UNSIGNED_OF_WIDTH[self.width]), inactive))


class Mask(_Variable):
    """One bit a register byte. The dtype matters only to Interleave and DeInterleave."""

    @classmethod
    def of(cls, active, dtype=F32):
        """A mask whose first lanes at dtype's width are as given. With an 8-bit dtype these are its bits."""
        mask = cls(dtype)
        lanes = np.zeros(mask.lane_count, bool)
        lanes[: len(active)] = active
        return mask.assign_lanes(lanes)

    @property
    def bits(self):
        return self.cells

    @property
    def bytes(self):
        return np.packbits(self.bits, bitorder="little")

    def active(self, width):
        return self.bits[::width]

    def assign(self, bits):
        return self._replace(np.asarray(bits, bool))

    def assign_lanes(self, active):
        bits = np.zeros(REGISTER_BYTES, bool)
        bits[:: REGISTER_BYTES // len(active)] = active
        return self.assign(bits)


def active_lanes(mask, width):
    """For ops whose mask is optional."""
    return np.ones(REGISTER_BYTES // width, bool) if mask is None else mask.active(width)


def common_dtype(*registers):
    require(all(isinstance(register, Register) for register in registers), "expected vector registers")
    require(len({register.dtype for register in registers}) == 1, "the registers' dtypes differ")
    return registers[0].dtype


def require_alike(*operands):
    """For ops that copy bits: all masks, or all registers of one lane width."""
    kinds = {"mask" if isinstance(operand, Mask) else operand.width for operand in operands}
    require(len(kinds) == 1, "expected all masks, or all registers of one lane width")


PATTERNS = {
    "ALL": lambda lane: lane >= 0,
    "ALLF": lambda lane: lane < 0,
    **{f"VL{n}": lambda lane, n=n: lane < n for n in (1, 2, 3, 4, 8, 16, 32, 64, 128)},
    "H": lambda lane: lane < len(lane) // 2,
    "Q": lambda lane: lane < len(lane) // 4,
    "M3": lambda lane: lane % 3 == 0,
    "M4": lambda lane: lane % 4 == 0,
}


def scope():
    """Scopes change no value. They are here so that a driver can treat model and builder alike."""
    return contextlib.nullcontext()


def vf_scope_enter():
    pass


def vf_scope_exit():
    pass


def RegTensor(dtype=F32):
    return Register(dtype)


def MaskReg(dtype=F32):
    return Mask(dtype)


def CreateMask(pattern="ALL", dtype=F32):
    require_one_of("pattern", pattern, PATTERNS)
    mask = Mask(dtype)
    return mask.assign_lanes(PATTERNS[pattern](np.arange(mask.lane_count)))


def UpdateMask(scalar, dtype=F32):
    mask = Mask(dtype)
    return mask.assign_lanes(np.arange(mask.lane_count) < int(scalar) % 2**32)


def MaskGenWithRegTensor(src, *, offset=0):
    require_one_of("the lane width", src.width, (2, 4))
    require(0 <= offset < 8 * src.width, f"offset {offset} is outside the register")
    bits = np.unpackbits(src.bytes, bitorder="little")
    return Mask.of(bits.reshape(-1, src.lane_count)[offset], src.dtype)

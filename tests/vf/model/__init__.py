"""A byte-level NumPy model of the VF instruction set, independent of the compiler that it checks.

Ops have the builder's names, operand order and attributes. They write dst in place and return it.
Ill-formed or undefined programs raise VFError. A comment starting "Choice:" marks each place where the
instruction set's description is silent or disputed.

    x = Register.of([1, 2, 3], F32)
    Adds(x, x, UpdateMask(2), 0.5).lanes[:3]  # 1.5, 2.5, 0
"""

# ruff: noqa: F401

from .casts import CAST_PAIRS, LAYOUTS, Cast, MulsCast, cast_layouts, cast_round_modes, cast_saturations
from .elements import ALL_DTYPES, BF16, DTYPES, F16, F32, FLOATS, I8, I16, I32, INTS, U8, U16, U32, VFError
from .lanewise import (
    Abs,
    AbsSub,
    Add,
    Addc,
    Adds,
    And,
    Axpy,
    Div,
    Eq,
    Exp,
    FusedExpSub,
    Ge,
    Gt,
    Le,
    LeakyRelu,
    Ln,
    Log,
    Log2,
    Log10,
    Lt,
    Max,
    Maxs,
    Min,
    Mins,
    Mul,
    MulAddDst,
    MulDstAdd,
    Mull,
    Muls,
    Ne,
    Neg,
    Not,
    Or,
    Prelu,
    Relu,
    ShiftLeft,
    ShiftRight,
    Sqrt,
    Sub,
    Subc,
    Subs,
    Truncate,
    Xor,
)
from .memory import (
    LOAD_DISTS,
    LOAD_WIDTHS,
    MASK_LOADS,
    MASK_STORES,
    MEMBAR_MODES,
    STORE_DISTS,
    STORE_WIDTHS,
    Cursor,
    Gather,
    LoadAlign,
    MemBar,
    Scatter,
    StoreAlign,
    Tile,
)
from .moves import (
    ORDERS,
    PARTS,
    POSITIONS,
    Arange,
    BitCast,
    DeInterleave,
    Duplicate,
    Histograms,
    Interleave,
    Move,
    Pack,
    Select,
    Squeeze,
    Unpack,
    Unsqueeze,
)
from .reductions import PairReduceSum, ReduceMax, ReduceMin, ReduceSum
from .registers import (
    MODES,
    PATTERNS,
    CreateMask,
    Mask,
    MaskGenWithRegTensor,
    MaskReg,
    Register,
    RegTensor,
    UpdateMask,
    scope,
    vf_scope_enter,
    vf_scope_exit,
)
from .special import ClearSpr, CreateAddrReg, GetMaskSpr, GetSpr, SetMaskSpr, SpecialRegisters
from .tables import DOCUMENTED_DTYPES, INEXACT_OPS, MODELLED_DTYPES
from .unaligned import (
    Load,
    LoadUnalign,
    LoadUnalignInit,
    LoadUnalignPre,
    Store,
    StoreUnalign,
    StoreUnalignPost,
    UnalignRegForStore,
)

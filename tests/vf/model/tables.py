"""What a test driver needs to know about each op. Cast has tables of its own."""

from .elements import ALL_DTYPES, F16, F32, FLOATS, I8, I16, INTS, U8, U16, WIDE_INTS
from .lanewise import LANEWISE_DTYPES

# The model gives their float64 value, rounded once. An implementation may differ within its stated bound.
INEXACT_OPS = frozenset({"Exp", "Ln", "Log", "Log2", "Log10", "FusedExpSub"})


def _for_ops(names, dtypes):
    return dict.fromkeys(names.split(), dtypes)


# The source dtypes that the model computes each op for.
MODELLED_DTYPES = {
    **LANEWISE_DTYPES,
    **_for_ops("RegTensor MaskReg CreateMask UpdateMask Duplicate Arange Move BitCast Select", ALL_DTYPES),
    **_for_ops("Cast DeInterleave Interleave Squeeze Gather Scatter", ALL_DTYPES),
    **_for_ops("ReduceSum ReduceMax ReduceMin PairReduceSum", ALL_DTYPES),
    **_for_ops("LoadAlign StoreAlign Load Store LoadUnalign StoreUnalign", ALL_DTYPES),
    "MaskGenWithRegTensor": WIDE_INTS + FLOATS,
    "MulsCast": (F32,),
    "Pack": WIDE_INTS,
    "Unpack": (I8, U8, I16, U16),
}

# The subset that PyPTO documents. Choice: an op with no list of its own keeps all that are modelled.
DOCUMENTED_DTYPES = {
    **MODELLED_DTYPES,
    **_for_ops("Add Sub Max", INTS + FLOATS),
    **_for_ops("Mul", WIDE_INTS + FLOATS),
    **_for_ops("Div Muls ReduceSum ReduceMax ReduceMin PairReduceSum", (*WIDE_INTS, F16, F32)),
    **_for_ops("Ln Log Log2 Log10 Sqrt", (F16, F32)),
}

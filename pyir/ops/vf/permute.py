"""Ops that move lanes between threads: (de)interleaving, packing and squeezing."""

from __future__ import annotations

from collections.abc import Callable

from pyir.ir import I32, U8, U16, DeduceError, ScalarType, Trait, Type, Value
from pyir.ops.vf.counting import count_all, count_before
from pyir.ops.vf.define import ACTIVE, distinct, same_dtype, same_width, vf_op
from pyir.ops.vf.lowering import lowering
from pyir.ops.vf.shares import Shares, always, negated
from pyir.ops.vf.special import update
from pyir.ops.vf.types import INTS, REGISTER, REGISTER_OR_MASK, SPECIAL, UNSIGNED, MaskType, lane_count, lane_dtype
from pyir.ops.vf.wave import Variable, Wave
from pyir.registry import Arg, Attr

PART = Attr("part", str, "LOWER", "Which half of the narrow register", ("LOWER", "UPPER"))
Pair = tuple[Value, Value]


def _swapped(shares: Shares, condition: Value, first: Value, second: Value) -> Pair:
    """The two, in the other order where `condition` holds."""
    dtype, x, y = first.type.element, shares.as_integer(first), shares.as_integer(second)
    return shares.view(shares.b.select(condition, y, x), dtype), shares.view(shares.b.select(condition, x, y), dtype)


def deinterleaved(shares: Shares, first: Value, second: Value) -> Pair:
    """The even lanes of two registers laid end to end, and the odd lanes."""
    b, thread, count = shares.b, shares.thread, shares.count(first.type.element)
    # Thread t needs two neighbouring shares of one register. Odd threads offer theirs swapped, so that two
    # shuffles serve both registers.
    offers = _swapped(shares, b.cmp_ne(thread & 1, 0), first, second)
    upper = thread >= shares.threads // 2
    source = thread * 2 & shares.threads - 1 | b.cast(upper, I32)
    low, high = _swapped(shares, upper, shares.shuffle(offers[0], source), shares.shuffle(offers[1], source ^ 1))
    return shares.pick(low, range(0, 2 * count, 2), high), shares.pick(low, range(1, 2 * count, 2), high)


def interleaved(shares: Shares, first: Value, second: Value) -> Pair:
    """The inverse of `deinterleaved`, step by step."""
    b, thread, count, half = shares.b, shares.thread, shares.count(first.type.element), shares.threads // 2
    zipped = shares.zipped(first, second)
    low, high = shares.pick(zipped, range(count)), shares.pick(zipped, range(count, 2 * count))
    offers = _swapped(shares, thread >= half, low, high)
    source = thread >> 1 | (thread & 1) * half
    received = shares.shuffle(offers[0], source), shares.shuffle(offers[1], source ^ half)
    return _swapped(shares, b.cmp_ne(thread & 1, 0), *received)


def _two_by_two(name: str, description: str, permute: Callable[[Shares, Value, Value], Pair]) -> None:
    texts = {"src0": "The first source", "src1": "The second", "dst0": "The first result", "dst1": "The second"}
    args = [Arg(operand, text, REGISTER_OR_MASK) for operand, text in texts.items()]
    attrs = [Attr("dtype", ScalarType, None, "For masks, sets the lane width; by default as dst0 was declared")]

    @vf_op(name, args, attrs, description=description, writes=("dst0", "dst1"), traits=[Trait.RAW_BITS])
    def definition(src0: Type, src1: Type, dst0: Type, dst1: Type, *, dtype: ScalarType | None) -> Type:
        same_width(dst0=dst0, dst1=dst1, src0=src0, src1=src1)
        if dtype is not None and not isinstance(dst0, MaskType):
            raise DeduceError(f"only masks take a dtype; the lanes of {dst0} have their own")
        lane_dtype(dtype or U8)
        return dst0

    distinct(definition, "dst0", "dst1")

    @lowering(definition)
    def _(wave: Wave, *operands: Variable, dtype: ScalarType | None) -> None:
        lanes = UNSIGNED[(dtype or operands[2].dtype).nbytes]
        results = permute(wave, *[wave.view(wave.read_bytes(source), lanes) for source in operands[:2]])
        for dst, share in zip(operands[2:], results, strict=True):
            wave.write_bytes(dst, share)


_two_by_two("DeInterleave", "Of src0 followed by src1, dst0 takes the even lanes and dst1 the odd.", deinterleaved)
_two_by_two("Interleave", "dst0 followed by dst1 takes lanes from src0 and src1 in turn.", interleaved)


def _check_halves(**operands: Type) -> None:
    """Two masks, or integer registers of which the first has lanes twice as wide."""
    (wide_name, wide), (narrow_name, narrow) = operands.items()
    if isinstance(wide, MaskType) or isinstance(narrow, MaskType):
        same_dtype(**operands)
        return
    for name, type in operands.items():
        if type.element not in INTS:
            raise DeduceError(f"operand {name} must hold integers, got {type}")
    if wide.element.bits != 2 * narrow.element.bits:
        raise DeduceError(
            f"operand {wide_name} must have lanes twice as wide as {narrow_name}'s, got {wide} and {narrow}"
        )


@vf_op("Pack", [Arg("src", "Wide lanes", REGISTER_OR_MASK), Arg("dst", "Half as wide", REGISTER_OR_MASK)], [PART])
def pack(src: Type, dst: Type, *, part: str) -> Type:
    """The low half of each lane, or a mask's even bits, densely in one half of dst. The other half becomes 0."""
    _check_halves(src=src, dst=dst)
    return dst


@lowering(pack)
def _(wave: Wave, src: Variable, dst: Variable, *, part: str) -> None:
    thread = wave.thread
    halves = wave.strided(wave.view(wave.read_bytes(src), U8 if dst.is_mask else dst.dtype), 0, 2)
    source = thread * 2 & wave.threads - 1
    received = [wave.shuffle(halves, source | neighbour) for neighbour in (0, 1)]
    packed = wave.pick(received[0], range(wave.count(halves.type.element)), received[1])
    inside = thread < wave.threads // 2
    wave.write_bytes(dst, wave.choose((inside if part == "LOWER" else negated(inside),), wave.as_integer(packed)))


@vf_op("Unpack", [Arg("src", "Narrow lanes", REGISTER_OR_MASK), Arg("dst", "Twice as wide", REGISTER_OR_MASK)], [PART])
def unpack(src: Type, dst: Type, *, part: str) -> Type:
    """Extend the lanes in one half of src by their own signedness, or space out half a mask's bits."""
    _check_halves(dst=dst, src=src)
    return dst


@lowering(unpack)
def _(wave: Wave, src: Variable, dst: Variable, *, part: str) -> None:
    b, thread = wave.b, wave.thread
    share = wave.shuffle(wave.read_bytes(src), (thread >> 1) + (part == "UPPER") * (wave.threads // 2))
    half = wave.count(share.type.element) // 2
    lanes = b.select(b.cmp_eq(thread & 1, 0), wave.pick(share, range(half)), wave.pick(share, range(half, 2 * half)))
    wave.write_bytes(dst, b.cast(lanes, U16 if dst.is_mask else dst.dtype))


def lane_at(shares: Shares, share: Value, index: Value) -> Value:
    """The register's lane `index` modulo the lane count, which each thread chooses for itself."""
    b, dtype = shares.b, share.type.element
    count = shares.count(dtype)
    holder = shares.shuffle(shares.as_integer(share), b.lshr(index, count.bit_length() - 1) & shares.threads - 1)
    shifted = b.lshr(holder, b.cast((index & count - 1) * dtype.bits, holder.type))
    return b.bitcast(b.cast(shifted, UNSIGNED[dtype.nbytes]), dtype)


@vf_op(
    "Squeeze",
    [
        Arg("src", "The lanes to compact", REGISTER),
        Arg("dst", "The result", REGISTER),
        ACTIVE,
        Arg("spr", "For STORE_REG: keeps the byte count for StoreUnalign", SPECIAL, optional=True),
    ],
    [Attr("gather_mode", str, "NO_STORE_REG", "Whether to keep the byte count", ("NO_STORE_REG", "STORE_REG"))],
    writes=("dst", "spr"),
)
def squeeze(src: Type, dst: Type, mask: Type, spr: Type | None, *, gather_mode: str) -> Type:
    """Move the active lanes to the front, in order. The rest become 0."""
    if (gather_mode == "STORE_REG") != (spr is not None):
        raise DeduceError("gather_mode=STORE_REG and operand spr, from b.vf.SpecialRegisters(), go together")
    same_dtype(src=src, dst=dst)
    return dst


def _rotated(shares: Shares, share: Value, lanes: int) -> Value:
    """The register with every lane moved `lanes` down, a power of two."""
    count = shares.count(share.type.element)
    following = shares.shuffle(share, shares.thread + max(lanes // count, 1) & shares.threads - 1)
    return following if lanes >= count else shares.pick(share, range(lanes, lanes + count), following)


@lowering(squeeze)
def _(wave: Wave, src: Variable, dst: Variable, mask: Variable, spr: Variable | None, *, gather_mode: str) -> None:
    b, active, lanes = wave.b, wave.active(mask, src.dtype), UNSIGNED[src.dtype.nbytes]
    share = wave.choose(active, wave.view(wave.read(src, active), lanes))
    if not always(active):
        # Each lane moves down by its distance, one binary digit a round. No two ever meet.
        distance = wave.choose(active, b.cast(count_before(wave, tuple(map(negated, active))), lanes))
        for digit in range(lane_count(lanes).bit_length() - 1):
            leaves = b.cmp_ne(distance & 1 << digit, 0)
            moving = [b.select(leaves, value, 0) for value in (share, distance)]
            share, distance = (
                value ^ moved | _rotated(wave, moved, 1 << digit)
                for value, moved in zip((share, distance), moving, strict=True)
            )
    wave.write(dst, share)
    if spr is not None:
        update(spr, squeezed=count_all(wave, active) * lanes.nbytes)

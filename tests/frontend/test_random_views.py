"""Generated formulas with views, indexing, writes and any axes agree with NumPy, on arguments of changing sizes.

All is in integers, so the comparison is exact. For a long run: python -m tests.frontend.test_random_views FIRST LAST
"""

import random
import sys
import traceback

import numpy as np
import pytest

import pyir
from tests.frontend.with_numpy import assert_as_numpy

LARGEST = 6000


def some_slice(rng):
    ends = [rng.choice(["", "", "k", "-k", str(rng.randint(-4, 5))]) for _ in range(2)]
    return ":".join([*ends, rng.choice(["", "", "", "2", "-1", "-2", "3"])])


def some_index(rng, shape, tensors):
    """Each tensor in it names no element twice, so that a write has one outcome."""
    items = []
    for size in shape[: rng.randint(1, len(shape))]:
        picks = [str(rng.randint(-size, size - 1)), "k", f"i[i_{size}]"] if size else []
        choice = rng.choice([":", some_slice(rng), some_slice(rng), *picks[: 3 if tensors else 2]])
        items += ["None"] * (rng.random() < 0.1) + [choice.replace(f"[i_{size}]", f"[:{min(size, 2)}]")]
    return ", ".join(items)


def some_step(rng, a, b, shape):
    """An expression in the tensors called a and b."""
    ndim = len(shape)
    axis, other = (rng.randrange(-ndim, ndim) for _ in range(2))
    axes, keep = tuple(rng.sample(range(ndim), rng.randint(1, ndim))), rng.random() < 0.5
    new_shape = rng.choice(["-1", "-1, 2", "3, -1", "2, -1, 2", f"{a}.shape[::-1]", f"-1, {a}.shape[-1]"])
    border = rng.choice(["constant", "constant", "edge", "reflect", "wrap"])
    return rng.choice(
        [
            *[f"{a}[{some_index(rng, shape, tensors=True)}]"] * 4,
            *[f"{a} + {b}", f"{a} * 3 - {b}.sum({axis}, keepdims=True)", f"np.where({a} > {b}, {a}, -k)"] * 2,
            *[f"{a}.transpose({rng.sample(range(ndim), ndim)})", f"{a}.swapaxes({axis}, {other})"],
            *[f"{a}.reshape({new_shape})"] * 3,
            f"np.concatenate([{a}, {rng.choice([b, f'-{a}'])}], {axis})",
            f"np.stack([{a}, {b}], {axis})",
            f"np.array_split({a}, 2, {axis})[{int(keep)}]",
            f"np.pad({a}, ({rng.randint(0, 2)}, k), {border!r})",
            *[f"np.flip({a}, {axes})", f"np.roll({a}, k, {axis})", f"{a}.repeat(2, {axis})", f"np.tile({a}, (2, 1))"],
            *[f"np.tril({a}, k)", f"{a}.diagonal(0, {axis}, {other})", f"np.broadcast_to({a}, (2, *{a}.shape))"],
            *[f"{a}.{kind}({axes}, keepdims={keep})" for kind in ("sum", "max")],
            *[f"{a} - {a}.min({axes}, keepdims=True)", f"{a}.argmax({axis})", f"{a}.cumsum({axis})"],
            *[f"np.sort({a}, {axis})", f"np.argsort({a}, {axis}, stable=True)"],
            f"np.take({a}, {b} % {a}.shape[{axis}], {axis})",
            f"np.take_along_axis({a}, {a} % {a}.shape[{axis}], {axis})",
            f"{a} + np.arange({a}.shape[-1], like={a})",
        ]
    )


def some_write(rng, a, b, shape):
    """Steps that make an array copy it in C order, as its layout decides what a reshape of it shares."""
    place = f"{a}[{some_index(rng, shape, tensors=True)}]"
    value = rng.choice(["k", f"{b}.sum()", f"np.flip({place}).copy()", f"{b}[{some_slice(rng)}].copy()"])
    added = f"np.add.at({a}, {b}.ravel()[:9] % len({a}), k)"
    return rng.choice([f"{place} = {value}", f"{place} += {value}", added, f"{a}[{a} > 5] = k"])


def arguments_of(rng, shape):
    numbers = np.random.default_rng(rng.randrange(99))
    x, y = (numbers.integers(-9, 10, shape).astype(rng.choice([np.int32, np.int64])) for _ in range(2))
    return x, y, np.int32([0, -1]), rng.randint(0, 2)


def compiled_from(lines, cut):
    space = {"np": np}
    exec("\n    ".join(["def function(x, y, i, k):", *lines]), space)
    return space["function"], eval(f"lambda x, y, i, k: ({cut}, i, k)")


def numpys(lines, cut, given):
    """What NumPy gives, or None if it refuses or that is too large."""
    function, cutter = compiled_from(lines, cut)
    try:
        results = function(*cutter(*[x.copy() if isinstance(x, np.ndarray) else x for x in given]))
    except (ValueError, IndexError, ZeroDivisionError, FloatingPointError):
        return None
    return results if all(np.size(result) <= LARGEST for result in results) else None


@np.errstate(all="raise")
def drawn(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 4, 4, 6, 8, 33, 130]) for _ in range(rng.randint(1, 3))]
    while np.prod(shape) > LARGEST / 4:
        shape[shape.index(max(shape))] = 5
    cut = rng.choice(["x, y", "x, y", "x, y", "x[::-1], y[..., :1]", "x.T, y.T", "x[..., 1:], x[..., :-1]"])
    given, names, lines = arguments_of(rng, shape), ["x", "y"], []
    for _ in range(rng.randint(2, 12)):
        a, b = rng.choice(names[-3:]), rng.choice(names)
        shape_of_a = np.shape(numpys([*lines, f"return [{a}]"], cut, given)[0])
        if not shape_of_a:
            continue
        name = f"v{len(names)}"
        step = some_step(rng, a, b, shape_of_a)
        is_view = any(step.startswith(f"{a}{way}") for way in (".transpose", ".swapaxes", ".reshape", "np.flip"))
        new = [f"{name} = {step}" if is_view or is_basic(step, a) else f"{name} = ({step}).copy()"]
        new = [some_write(rng, a, b, shape_of_a), f"{name} = {a}"] if rng.random() < 0.2 else new
        if numpys([*lines, *new, f"return [{name}]"], cut, given) is not None:
            lines += new
            names.append(name)
    lines.append(f"return {names[-1]}, {rng.choice(names)}")
    changed = [(*given[:3], rng.randint(0, 2)), arguments_of(rng, [size + rng.choice([0, 1, 2]) for size in shape])]
    changed = [
        tuple(x.astype(own.dtype) if np.ndim(x) else x for x, own in zip(c, given, strict=True)) for c in changed
    ]
    return lines, cut, [own for own in (given, *changed) if numpys(lines, cut, own) is not None]


def is_basic(step, a):
    return step.startswith(f"{a}[") and "i[" not in step


def check(seed, **options):
    lines, cut, calls = drawn(seed)
    function, cutter = compiled_from(lines, cut)
    compiled = pyir.jit(function, fuse=seed % 8 != 7)
    for given in calls:
        try:
            assert_as_numpy(function, *given, compiled=compiled, cut=cutter, **options)
        except Exception as error:
            error.add_note("\n".join([f"seed {seed}: {cut} of {given[0].shape}, k={given[3]}", *lines]))
            raise


@pytest.mark.parametrize("seed", range(3))
def test_generated_formulas(each_wave_size, seed):
    check(seed + 4 * (each_wave_size.options.get("target") != "gfx942"), **each_wave_size.options)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:3])):
        try:
            check(number, target=("gfx942", "gfx1100", "sm_90")[number % 3])
        except Exception:
            print(traceback.format_exc(-3), flush=True)

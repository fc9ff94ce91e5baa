"""Small functions through `torch.compile`, against eager PyTorch."""

import contextlib
import importlib.metadata
import math
import tomllib
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import pyir
import pyir.torch
from tests.torch_backend.support import assert_agrees, compiled, op_names, randn


def test_the_entry_point_names_the_back_end():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    group = "torch_dynamo_backends"
    entry = importlib.metadata.EntryPoint("pyir", project["entry-points"][group]["pyir"], group)
    assert entry.load() is torch._dynamo.lookup_backend("pyir") is pyir.torch.backend


def test_views_and_strided_arguments_give_torchs_values_and_strides(one_device):
    def function(x, y):
        z = (x + y).permute(2, 0, 1)
        return z * 2, z[1:, ::2].flatten() + 1, x.unfold(2, 3, 2).sum(1), z.diagonal(0, 1, 2).exp(), z[1], y.T

    assert_agrees(function, randn(4, 6, 16)[:, 1:, 1::2], randn(8, 5).T, device=one_device)


def test_an_argument_is_written_in_place_after_all_reads(one_device):
    def function(x, cache, at, columns):
        old = x.sum()
        x[1:] = x[:-1].clone()
        cache.index_copy_(1, at, x[None, :2, None].expand(3, 2, 4))
        columns.mul_(old)
        return cache.sum(1)

    arguments = randn(300), randn(3, 9, 4), torch.tensor([7, 2]), randn(5, 8)[:, 1::3]
    (graph,) = assert_agrees(function, *arguments, device=one_device)
    assert op_names(graph).count("tensor.assign") == 3


@pytest.mark.parametrize("cut", [3, 4])
def test_written_arguments_may_lie_in_each_others_gaps(one_device, cut):
    def function(a, b):
        total = a.sum()
        a.add_(b.sum())
        b.mul_(total)

    found, expected = randn(6, 8), randn(6, 8)
    compiled(function, one_device)(found[:, :cut], found[:, cut:])
    function(expected[:, :cut], expected[:, cut:])
    torch.testing.assert_close(found, expected)


def add_then_read(a, b):
    a.add_(1)
    return a * b


def apart(x):
    return x[:4].clone(), x[4:8].clone()


@pytest.mark.parametrize(
    ("first", "later", "dynamic"),
    [
        (apart, lambda x: (x[:4], x[2:6]), False),
        (apart, lambda x: (x[:6], x[5:11]), True),
        (apart, lambda x: (torch.from_numpy(x.numpy()[:4]), torch.from_numpy(x.numpy()[2:6])), False),
        (lambda x: (x[:4], x[2:6]), lambda x: (x[3:7], x[5:9]), False),
        (lambda x: (x[:4], x[2:6]), apart, False),
    ],
)
def test_arguments_that_come_to_overlap_otherwise_run_in_torch(first, later, dynamic):
    def check(arguments):
        found, expected = randn(12), randn(12)
        results = own(*arguments(found)), add_then_read(*arguments(expected))
        torch.testing.assert_close((results[0], found), (results[1], expected))

    own = compiled(add_then_read, strict=False, dynamic=dynamic)
    check(first)
    with pytest.warns(pyir.torch.FallbackWarning, match="it writes a"):
        check(later)
    check(first)


def test_strict_names_the_arguments_that_come_to_overlap():
    own, x = compiled(add_then_read), randn(8)
    own(*apart(x))
    with pytest.raises(pyir.torch.UnsupportedError, match=r"test_graphs.py:\d+: .* a and b overlap"):
        own(x[:4], x[2:6])


@pytest.mark.parametrize(
    ("changed", "starts"),
    [
        (lambda x: x.select_scatter(x[0] * 2, 0, 1), (0, 1)),
        (lambda x: x.as_strided_scatter(x[0] * 2, (3,), (1,), 4), (1,)),
        (lambda x: x.add_(1), (0, 1)),
        (lambda x: torch.cat([x, x * 2])[1:4].diagonal_scatter(x[0]), (1,)),
    ],
)
def test_as_strided_counts_from_the_start_of_eagers_storage(changed, starts):
    def function(x):
        return changed(x).as_strided((3,), (2,), 4) + 1

    own = compiled(function, strict=False)
    for start in starts:
        with (
            pytest.warns(pyir.torch.FallbackWarning, match="counts in|reach outside")
            if start
            else contextlib.nullcontext()
        ):
            assert_agrees(function, randn(5, 3)[start : start + 3], own=own)


def test_a_view_in_another_type_shares_its_memory():
    numbers, bits = compiled(lambda x: (y := x + 1, y.view(torch.int32)))(randn(3))
    bits.zero_()
    assert numbers.tolist() == [0] * 3


def test_one_graph_serves_all_sizes(one_device):
    def function(x, past, n):
        joined = torch.cat([past, x.reshape(-1, 4)])
        return (joined[1:] * torch.arange(n, n + len(joined) - 1)[:, None]).softmax(0) / x.shape[1], x.mean(1) + n

    own = compiled(function, one_device, dynamic=True)
    with pyir.torch.recording() as graphs:
        for rows, past, n in ((3, 5, 2), (6, 17, 3), (7, 2, -4)):
            assert_agrees(function, randn(rows, 4 * past), randn(past, 4), n, own=own)
    assert len(graphs) == 1


def test_a_float_that_changes_is_passed_at_run_time():
    own = compiled(lambda x, gain: x * gain)
    with pyir.torch.recording() as graphs:
        for gain in (0.5, 0.25, 3.0, -1.5):
            assert_agrees(lambda x, gain: x * gain, randn(5), gain, own=own)
    assert len(graphs) == 2


def test_halves_stay_f32_between_ops_unless_converted():
    x, tiny = torch.ones(4, dtype=torch.bfloat16), torch.full((4,), 2.0**-10, dtype=torch.bfloat16)
    kept, rounded = compiled(lambda x, y: ((x + y) - x, (x.float() + y).bfloat16() - x))(x, tiny)
    assert kept.tolist() == tiny.tolist() and rounded.tolist() == [0] * 4


def test_a_remainder_of_halves_rounds_its_divisor_first():
    assert_agrees(lambda x: (x % 0.1, x.fmod(0.1)), torch.tensor([3, -0.5]).half())


def test_integers_follow_torch(one_device):
    def function(a, b):
        divided = a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b
        return *divided, a << b.abs(), a >> b.abs(), a**2, (a > 0).cumsum(0), a.to(torch.uint8) + 200, a.sort()[1]

    assert_agrees(function, torch.tensor([7, -7, 7, -7, 0, 90]), torch.tensor([2, 2, -2, -1, 5, 70]), device=one_device)


@pytest.mark.parametrize(
    ("queries", "keys", "how"),
    [
        (3, 7, {"is_causal": True, "enable_gqa": True}),
        (7, 3, {"is_causal": True, "scale": 0.3}),
        (3, 5, {"attn_mask": torch.tensor([[1, 0, 1, 0, 1], [0] * 5, [1] * 5]).bool()}),
    ],
)
def test_attention_stays_one_op_with_torchs_rules(queries, keys, how):
    heads = 2 if how.get("enable_gqa") else 4
    q, k, v = randn(2, queries, 4, 8).transpose(1, 2), randn(2, heads, keys, 8), randn(2, heads, keys, 8).cos()
    (graph,) = assert_agrees(lambda *qkv: F.scaled_dot_product_attention(*qkv, **how), q, k, v)
    assert op_names(graph).count("tensor.attention") == 1


def test_convolution_and_pooling_with_their_gradients(one_device):
    def function(x, w, b):
        y = F.conv2d(x, w, b, stride=2, padding=1, groups=2)
        return F.avg_pool2d(y, 2, ceil_mode=True).detach(), F.conv_transpose2d(y, w, stride=(2, 1), groups=2)

    given = [x.requires_grad_() for x in (randn(2, 4, 8, 7), randn(6, 2, 3, 2) / 4, randn(6))]
    found, expected = compiled(function, one_device)(*given), function(*given)
    gradients = [torch.autograd.grad(results[1], given, randn(*results[1].shape) / 8) for results in (found, expected)]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]))


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: F.avg_pool3d(x, (1, 2, 3), divisor_override=5),
        lambda x: F.adaptive_avg_pool2d(x, (3, 9)),
    ],
)
def test_gradients_of_average_pooling(pool):
    x = randn(1, 2, 7, 4).requires_grad_()
    grad = randn(*pool(x).shape)
    torch.testing.assert_close(*[torch.autograd.grad(own(x), x, grad) for own in (compiled(pool), pool)])


def test_the_updates_of_an_optimiser():
    def step(weight, square, grad):  # torch traces these as fma
        square.addcmul_(grad, grad, value=0.1)
        weight.addcdiv_(grad, square, value=-0.5)

    assert_agrees(step, randn(5), randn(5).exp(), randn(5).cos())


def test_ops_on_lists_of_tensors():
    def step(weights, grads):
        torch._foreach_addcmul_(weights, grads, torch._foreach_mul(grads, [2, 3]), -0.5)

    assert_agrees(step, [randn(3), randn(2, 2)], [randn(3).cos(), randn(2, 2).cos()])


def with_a_gap(x):
    y = torch.lgamma(x.exp().T)
    return y + x.T


def test_what_pyir_lacks_runs_in_torch_and_is_listed():
    with pytest.warns(pyir.torch.FallbackWarning, match="aten.lgamma") as caught:
        (graph,) = assert_agrees(with_a_gap, randn(3, 4), strict=False)
    (fallback,) = graph.fallbacks
    assert (fallback.location.line, len(graph.formulas)) == (with_a_gap.__code__.co_firstlineno + 1, 2)
    assert caught.pop(pyir.torch.FallbackWarning).filename == __file__


def test_strict_names_the_op_and_the_line():
    with pytest.raises(pyir.torch.UnsupportedError, match=r"(?s)test_graphs.py:\d+: .*aten.lgamma.*y = torch.lgamma"):
        compiled(with_a_gap)(randn(3, 4))


def test_sizes_that_depend_on_data_run_in_torch():
    with pytest.warns(pyir.torch.FallbackWarning, match="nonzero"):
        assert_agrees(lambda x: (x * 2).relu().nonzero().sum(0) + 1, randn(3, 4), strict=False)


def test_a_backward_graph_may_take_sizes_that_depend_on_data():
    def function(x):
        return x[x[:, 0] > 0].T.contiguous().sin().sum()

    x = randn(6, 3).requires_grad_()
    with pytest.warns(pyir.torch.FallbackWarning, match="size u0"):
        found = torch.autograd.grad(compiled(function, strict=False)(x), x)
    torch.testing.assert_close(found, torch.autograd.grad(function(x), x))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"strcit": True}, "did you mean 'strict'"), ({"target": "gfx9"}, "gfx9"), ({"strict": "no"}, "True or False")],
)
def test_a_bad_option(options, message):
    with pytest.raises(pyir.UsageError, match=message) as caught:
        compiled(torch.sin, **options)(randn(2))
    assert caught.value.location.file == __file__


def test_an_index_outside_is_an_error_in_the_simulator():
    with pytest.raises(pyir.SimulationError, match="4"):
        compiled(lambda x, at: x[at])(randn(4), torch.tensor([1, 4]))


def test_random_numbers_follow_torchs_seed():
    own = compiled(
        lambda x: (F.dropout(x, 0.25), torch.randn_like(x), torch.randint(3, 7, x.shape), torch.rand_like(x))
    )
    x, draws = torch.ones(4096), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(own(x))
    assert all(map(torch.equal, draws[0], draws[1])) and not any(map(torch.equal, draws[0], draws[2]))
    dropped, normal, integers, uniform = draws[0]
    spread = 4 / math.sqrt(len(x))
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3]) and abs(dropped.mean() - 1) < spread
    assert abs(normal.mean()) < spread and abs(normal.std() - 1) < spread
    assert integers.unique().tolist() == [3, 4, 5, 6]
    assert abs(torch.corrcoef(torch.stack([uniform, dropped]))[0, 1]) < spread


@pytest.mark.parametrize(("dtype", "low"), [(torch.bfloat16, 1), (torch.float16, 100), (torch.float32, 2**20)])
def test_uniform_numbers_stay_below_their_upper_bound(dtype, low):
    drawn = compiled(lambda x: x.uniform_(low, low + 1))(torch.empty(4096, dtype=dtype))
    assert drawn.min() == low and drawn.max() == torch.tensor(low + 1, dtype=dtype).nextafter(drawn.min())


def test_random_integers_in_a_narrow_float_stay_below_their_upper_bound():
    drawn = compiled(lambda x: torch.randint_like(x, 900, 1000))(torch.empty(4096, dtype=torch.bfloat16))
    assert drawn.unique().tolist() == list(range(900, 1000, 4))


def test_narrow_floats_are_drawn_from_all_of_their_range():
    draw = compiled(lambda x: (torch.randint_like(x, 250, 257), x.uniform_(-1, 1)))
    integers, uniform = draw(torch.empty(4096, dtype=torch.bfloat16))
    assert integers.unique().tolist() == list(range(250, 257)) and len(uniform.unique()) > 512


def _doubled_windows(x):
    y = x.clone()
    y.unfold(0, 2, 3).mul_(2)
    return y


def _checkpointed(function, x):
    return torch.utils.checkpoint.checkpoint(function, x, use_reentrant=False)


@pytest.mark.parametrize(
    ("function", "part"),
    [
        (lambda x: _checkpointed(_doubled_windows, x), slice(6)),
        (lambda x: _checkpointed(lambda y: y.as_strided((3,), (1,), 2) * 1, x.add_(1)), slice(1, 7)),
        (lambda x: x.add_(1).as_strided((8,), (1,)) * 1, slice(4)),
    ],
)
def test_storage_is_seen_as_in_eager_from_subgraphs_and_past_a_tensors_end(function, part):
    with pytest.warns(pyir.torch.FallbackWarning, match="unfold|as_strided"):
        assert_agrees(function, randn(12)[part], strict=False)


def test_as_strided_beside_vmap_and_by_keywords():
    assert_agrees(lambda x: torch.vmap(torch.sin)(x).as_strided((2,), (1,)) * 2, randn(3, 4))
    every_other = lambda x: torch.as_strided(size=(x.shape[0] // 2,), stride=(2,), input=x) * 2  # noqa: E731
    assert_agrees(every_other, randn(6), dynamic=True, strict=False)


@pytest.mark.filterwarnings("ignore::pyir.torch.FallbackWarning")
def test_a_complex_constant_has_a_gradient():
    x = randn(3).requires_grad_()
    compiled(lambda x: torch.exp(1j * x).real, strict=False)(x).sum().backward()
    torch.testing.assert_close(x.grad, -x.sin())


def test_a_write_through_unfold_leaves_the_other_elements():
    with pytest.warns(pyir.torch.FallbackWarning, match="writes through unfold"):
        assert_agrees(lambda x: x.unfold(0, 2, 3).mul_(2).sum(), randn(6), strict=False)

"""Llama's decoder layers in bf16, op by op as a front end records them: arithmetic is in f32, between casts."""

import pyir
from pyir import BF16, F32, I64
from pyir.index import views
from pyir.index.expr import size
from pyir.ops.tensor import TensorType
from pyir.ops.tensor.shapes import as_size
from pyir.ops.tensor.views import attributes_of
from tests.fusion.graphs import shape

WIDTH, HEADS, SHARED_HEADS, DEPTH, INNER, CACHED = 576, 9, 3, 64, 1536, 256


class Decoder:
    def __init__(self, layers, batch=1, length=None):
        self.b = b = pyir.IRBuilder("decoder")
        self.formula, self.rows = b.kernel, (batch, size("s") if length is None else length)
        x = self.parameter(*self.rows, WIDTH)
        self.cos, self.sin = (self.parameter(self.rows[1], DEPTH) for _ in range(2))
        self.at = self.parameter(self.rows[1], 1, element=I64)
        for _ in range(layers):
            x = self.arithmetic("fadd", x, self.attention(self.norm(x)))
            normed = self.norm(x)
            gate = self.cast(self.linear(normed, INNER), F32)
            falling = b.tensor.map(self.apply("fneg", gate), op="math.exp")
            silu = self.cast(self.apply("fdiv", gate, self.apply("fadd", falling, b.const(1, F32))), BF16)
            x = self.arithmetic(
                "fadd", x, self.linear(self.arithmetic("fmul", silu, self.linear(normed, INNER)), WIDTH)
            )
        b.op("tensor.return", x)
        pyir.Pipeline("cse,dce").run(self.formula)

    def parameter(self, *lengths, element=BF16):
        return self.b.param(f"p{len(self.formula.params)}", TensorType(element, [*map(as_size, lengths)]))

    def view(self, x, make, *arguments, other=()):
        return self.b.tensor.view(x, *other, **attributes_of(make(shape(x), *arguments)))

    def iota(self, lengths, index):
        return self.b.tensor.iota(**attributes_of(views.View.of(lengths, lambda i: [index(i)])))

    def apply(self, op, *operands, **options):
        return self.b.tensor.map(*operands, op=f"arith.{op}", options=tuple(options.items()))

    def cast(self, x, to):
        return self.apply("cast", x, to=to)

    def arithmetic(self, op, *operands):
        return self.cast(self.apply(op, *[self.cast(x, F32) for x in operands]), BF16)

    def linear(self, x, width):
        rows = self.view(x, views.reshaped, [self.rows[0] * self.rows[1], shape(x)[-1]])
        sums = self.b.tensor.matmul(rows, self.parameter(width, shape(x)[-1]))
        return self.view(self.cast(sums, BF16), views.reshaped, [*self.rows, width])

    def norm(self, x):
        wide, b = self.cast(x, F32), self.b
        mean = b.tensor.reduce(self.apply("fmul", wide, wide), kind="sum", keepdims=True)
        mean = self.apply("fadd", self.apply("fdiv", mean, b.const(WIDTH, F32)), b.const(1e-5, F32))
        scaled = self.cast(self.apply("fmul", wide, b.tensor.map(mean, op="math.rsqrt")), BF16)
        return self.arithmetic("fmul", self.parameter(WIDTH), scaled)

    def heads(self, x, count):
        split = self.view(self.linear(x, count * DEPTH), views.reshaped, [*self.rows, count, DEPTH])
        return self.view(split, views.transposed, (0, 2, 1, 3))

    def rotated(self, x):
        half, zero = DEPTH // 2, [self.b.const(0, BF16)]
        low, high = (self.view(x, views.sliced, 3, start, half) for start in (0, half))
        first = self.view(self.arithmetic("fneg", high), views.padded, [0] * 4, [0, 0, 0, half], other=zero)
        second = self.view(low, views.padded, [0, 0, 0, half], [0] * 4, other=zero)
        is_first = self.apply("cmp", self.iota([DEPTH], lambda i: i[0]), self.b.const(half, I64), pred="lt")
        swapped = self.apply("select", is_first, first, second)
        return self.arithmetic("fadd", self.arithmetic("fmul", x, self.cos), self.arithmetic("fmul", swapped, self.sin))

    def cached(self, x):
        cache = self.parameter(self.rows[0], SHARED_HEADS, CACHED, DEPTH)
        batch, head, _, depth = (self.iota(shape(x), lambda i, axis=axis: i[axis]) for axis in range(4))
        written = self.b.tensor.scatter(cache, x, batch, head, self.at, depth)
        self.b.tensor.assign(cache, written)
        return written

    def attention(self, x):
        q, k, v = (self.heads(x, count) for count in (HEADS, SHARED_HEADS, SHARED_HEADS))
        seen = self.apply("cmp", self.iota([CACHED], lambda i: i[0]), self.at, pred="le")
        out = self.b.tensor.attention(self.rotated(q), self.cached(self.rotated(k)), self.cached(v), seen)
        out = self.view(self.cast(out, BF16), views.transposed, (0, 2, 1, 3))
        return self.linear(self.view(out, views.reshaped, [*self.rows, WIDTH]), WIDTH)

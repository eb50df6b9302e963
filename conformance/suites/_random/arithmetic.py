"""Rules for elementwise ops, reductions and matrices."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from suites._random.program import ANY, FLOATS, INTEGERS, NUMBERS, REALS, Program, Value, cast, rule

math, ops = tf.math, tf.raw_ops
EXACT_UNARY = [tf.abs, tf.negative, tf.sign, tf.floor, math.ceil, tf.round, tf.nn.relu, tf.nn.relu6]
SMOOTH = [
    *(tf.exp, math.expm1, tf.sin, tf.cos, tf.tanh, tf.sigmoid, tf.atan, tf.asinh, tf.sinh, tf.cosh),
    *(tf.square, math.erf, math.erfc, math.softplus, tf.nn.softsign, tf.nn.elu, tf.nn.selu),
    *(tf.nn.leaky_relu, tf.nn.silu, tf.nn.gelu, math.log_sigmoid),
]
OF_POSITIVE = [
    tf.sqrt,
    math.rsqrt,
    math.log,
    math.log1p,
    math.reciprocal,
    math.lgamma,
    math.digamma,
]
COMPARISONS = [tf.equal, tf.not_equal, tf.less, tf.less_equal, tf.greater, tf.greater_equal]


def partner(p: Program, x: Value, dtype: Any = None) -> Value:
    """A value that broadcasts with `x`, in either direction."""
    shape = [p.choice([size, size, 1]) if size != 1 else p.number(1, 3) for size in x.shape]
    shape = shape[p.number(0, x.rank) :] if p.chance() else [2] * p.chance(0.1) + shape
    return p.like(dtype or x.dtype, shape)


def operands(p: Program, dtypes: Any) -> list[Value]:
    x = p.pick(dtypes, empty=True)
    return [x, partner(p, x)][:: p.choice([1, -1])]


@rule(2)
def exact_unary(p: Program) -> None:
    p.add(p.choice(EXACT_UNARY), p.pick(REALS, empty=True))


@rule(3)
def smooth_unary(p: Program) -> None:
    p.add(p.choice(SMOOTH), p.pick(FLOATS, empty=True), ulps=3)


@rule()
def of_positive(p: Program) -> None:
    function = p.choice(OF_POSITIVE)
    p.add(lambda x: function(tf.abs(x) + 0.5), p.pick(FLOATS), ulps=6)


@rule(5)
def arithmetic(p: Program) -> None:
    functions = [tf.add, tf.subtract, tf.multiply, math.squared_difference]
    p.add(p.choice(functions), *operands(p, NUMBERS), ulps=1.5)


@rule()
def extreme(p: Program) -> None:
    p.add(p.choice([tf.maximum, tf.minimum]), *operands(p, REALS))


@rule()
def float_quotient(p: Program) -> None:
    function = p.choice([ops.RealDiv, ops.DivNoNan, ops.Xlogy, ops.Xdivy])
    p.add(lambda x, y: function(x=x, y=tf.abs(y) + 0.5), *operands(p, FLOATS), ulps=3)


@rule(2)
def integer_quotient(p: Program) -> None:
    function = p.choice([ops.FloorDiv, ops.FloorMod, ops.TruncateDiv, ops.TruncateMod])
    p.add(lambda x, y: function(x=x, y=tf.where(y == 0, y + 3, y)), *operands(p, INTEGERS))


@rule()
def bitwise(p: Program) -> None:
    functions = [ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor, ops.LeftShift, ops.RightShift]
    function = p.choice(functions)
    p.add(lambda x, y: function(x=x, y=y), *operands(p, INTEGERS))


@rule(2)
def comparison(p: Program) -> None:
    p.add(p.choice(COMPARISONS), *operands(p, REALS))


@rule()
def logic(p: Program) -> None:
    p.add(p.choice([tf.logical_and, tf.logical_or, math.logical_xor]), *operands(p, [tf.bool]))


@rule(2)
def selection(p: Program) -> None:
    x, y = operands(p, ANY)
    p.add(tf.where, partner(p, x, tf.bool), x, y)


@rule(3)
def conversion(p: Program) -> None:
    dtype = p.choice(ANY)
    p.add(lambda x: cast(x, dtype), p.pick(empty=True), ulps=0.6 if dtype.size < 8 else 0)


@rule()
def complex_numbers(p: Program) -> None:
    function = p.choice([tf.abs, math.conj, math.imag, tf.exp, tf.signal.fft, tf.signal.ifft])
    x = p.pick([tf.float32, tf.float64], 1)
    p.add(lambda a, b: function(tf.complex(a, b)), x, p.like(x.dtype, x.shape), ulps=6)


@rule(3)
def reduction(p: Program) -> None:
    functions, dtypes, ulps = p.choice([
        ([tf.reduce_sum, tf.reduce_mean, tf.reduce_prod], NUMBERS, 4),
        ([tf.reduce_logsumexp, math.reduce_variance, math.reduce_euclidean_norm], FLOATS, 6),
        ([tf.reduce_max, tf.reduce_min], REALS, 0),
        ([tf.reduce_all, tf.reduce_any], (tf.bool,), 0),
    ])  # fmt: skip
    function, x, keep = p.choice(functions), p.pick(dtypes, 1), p.chance()
    axes = [axis - x.rank * p.chance() for axis in range(x.rank) if p.chance()]
    p.add(lambda x: function(x, axes, keep), x, ulps=ulps)


@rule()
def position_of_extreme(p: Program) -> None:
    function, x = p.choice([tf.argmax, tf.argmin]), p.pick(REALS, 1)
    axis, dtype = p.axis(x), p.choice([tf.int32, tf.int64])
    p.add(lambda x: function(x, axis, dtype), x)


@rule()
def scan(p: Program) -> None:
    function, x = p.choice([tf.cumsum, math.cumprod]), p.pick(REALS, 1)
    options = p.axis(x), p.chance(), p.chance()
    p.add(lambda x: function(x, *options), x, ulps=3)


@rule(2)
def product(p: Program) -> None:
    x, flips = p.pick((*FLOATS, tf.int32, tf.complex64), 2), (p.chance(), p.chance())
    batch = [p.choice([size, 1]) for size in x.shape[p.number(0, x.rank - 2) : -2]]
    matrix = [x.shape[-2 if flips[0] else -1], p.number(1, 4)][:: -1 if flips[1] else 1]
    p.add(lambda a, b: tf.matmul(a, b, *flips), x, p.like(x.dtype, batch + matrix), ulps=4)


@rule()
def einsum(p: Program) -> None:
    x = p.pick(FLOATS, 1)
    sizes = dict(zip("abcdefgh", x.shape)) | {"y": 2, "z": 3}
    left = list(sizes)[: x.rank]
    right = [label for label in p.rng.permutation(list(sizes)) if p.chance()][:3]
    kept = [label for label in p.rng.permutation(sorted({*left, *right})) if p.chance(0.6)]
    equation = "{},{}->{}".format(*map("".join, (left, right, kept)))
    y = p.like(x.dtype, [sizes[label] for label in right])
    p.add(lambda a, b: ops.Einsum(inputs=[a, b], equation=equation), x, y, ulps=8)


@rule()
def linear_algebra(p: Program) -> None:
    x = p.pick([tf.float32, tf.float64], 2)
    function = p.choice([
        lambda m, _: tf.linalg.cholesky(m),
        lambda m, _: tf.linalg.inv(m),
        lambda m, _: tf.linalg.slogdet(m)[1],
        tf.linalg.solve,
        tf.linalg.triangular_solve,
    ])  # fmt: skip

    def of_definite_matrix(x: tf.Tensor) -> tf.Tensor:
        bounded = tf.tanh(x)
        identity = tf.eye(x.shape[-2], dtype=x.dtype)
        return function(tf.matmul(bounded, bounded, transpose_b=True) + 2 * identity, x)

    p.add(of_definite_matrix, x, ulps=16)

"""Rules for the layers of neural networks, images and stateless random numbers."""

from __future__ import annotations

import tensorflow as tf

from suites._random.program import FLOATS, Program, Value, rule


def image(p: Program) -> Value:
    x = p.pick(FLOATS)
    shape = [p.number(1, 2), p.number(3, 6), p.number(3, 6), p.number(1, 3)]
    return x if x.rank == 4 and min(x.shape[1:3]) >= 3 else p.conformed(x, x.dtype, shape)


@rule(2)
def convolution(p: Program) -> None:
    x, padding = image(p), p.choice(["SAME", "VALID"])
    kernel = p.like(x.dtype, [p.number(1, 3), p.number(1, 3), x.shape[3], p.number(1, 2)])
    function, stride = p.choice([tf.nn.conv2d, tf.nn.depthwise_conv2d]), p.number(1, 2)
    p.add(lambda x, k: function(x, k, [1, stride, stride, 1], padding), x, kernel, ulps=6)


@rule()
def pooling(p: Program) -> None:
    function, ulps = p.choice([(tf.nn.max_pool2d, 0), (tf.nn.avg_pool2d, 3)])
    size, stride = ([p.number(1, 3), p.number(1, 3)] for _ in range(2))
    padding = p.choice(["SAME", "VALID"])
    p.add(lambda x: function(x, size, stride, padding), image(p), ulps=ulps)


@rule()
def resize(p: Program) -> None:
    size, method = [p.number(1, 7), p.number(1, 7)], p.choice(["bilinear", "nearest"])
    x = image(p)
    # Even for doubles, the weights are floats.
    p.add(lambda x: tf.image.resize(x, size, method), x, ulps=8 if method == "bilinear" else 0)


@rule(2)
def normalization(p: Program) -> None:
    x = p.pick(FLOATS, 1)
    axis = p.axis(x)
    functions = [
        lambda x: tf.nn.softmax(x, axis),
        lambda x: tf.nn.log_softmax(x, axis),
        lambda x: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(-x), x),
        lambda x: tf.nn.batch_normalization(
            x, *tf.nn.moments(x, [axis], keepdims=True), None, None, 0.5
        ),
    ]
    p.add(p.choice(functions), x, ulps=4)


@rule()
def stateless_random(p: Program) -> None:
    x, seed = p.pick(FLOATS), p.like(p.choice([tf.int32, tf.int64]), [2])
    draws = [
        tf.random.stateless_uniform,
        tf.random.stateless_normal,
        tf.random.stateless_truncated_normal,
    ]
    draw = p.choice(draws)
    p.add(lambda x, seed: x + draw(tf.shape(x), seed, dtype=x.dtype), x, seed, ulps=8)

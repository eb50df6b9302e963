"""Tensor lists."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from suites._flow.arguments import BOTH_WAYS, MATRIX, MIXED_SIGNS, ROWS, VECTOR, real, whole
from suites._flow.common import (
    Tensor,
    as_float,
    function,
    ops,
    program,
    regression,
    repeat,
    with_gradients,
)

F32 = {"element_dtype": tf.float32}
UNKNOWN = -1


def listed(rows: Tensor) -> Tensor:
    return ops.TensorListFromTensor(tensor=rows, element_shape=rows.shape[1:])


def stacked(items: Tensor, shape: Any = (3,)) -> Tensor:
    return ops.TensorListStack(input_handle=items, element_shape=shape, **F32)


def item_at(items: Tensor, index: Any) -> Tensor:
    return ops.TensorListGetItem(input_handle=items, index=index, element_shape=[3], **F32)


def with_item(items: Tensor, index: Any, item: Tensor) -> Tensor:
    return ops.TensorListSetItem(input_handle=items, index=index, item=item)


def pushed(items: Tensor, item: Tensor) -> Tensor:
    return ops.TensorListPushBack(input_handle=items, tensor=item)


def popped(items: Tensor) -> Any:
    return ops.TensorListPopBack(input_handle=items, element_shape=[3], **F32)


@program(ROWS, VECTOR, first=0, last=4)
def list_set_keeps_original(index: Tensor, rows: Tensor, x: Tensor) -> Any:
    items = listed(rows)
    return stacked(with_item(items, index, x)), item_at(items, index), stacked(items)


@program(VECTOR, 2)
def list_reserve_fills_with_zeros(x: Tensor, index: Tensor) -> Any:
    items = with_item(ops.TensorListReserve(element_shape=[3], num_elements=4, **F32), index, x)
    return stacked(items), item_at(items, 0), ops.TensorListLength(input_handle=items)


@program(real(2, 3))
def list_shape_from_first_write(x: Tensor) -> Any:
    items = ops.TensorListReserve(element_shape=UNKNOWN, num_elements=3, **F32)
    return stacked(with_item(items, 1, x), UNKNOWN)


@program(VECTOR)
def list_shape_from_write_in_loop(x: Tensor) -> Any:
    items = ops.TensorListReserve(element_shape=UNKNOWN, num_elements=4, **F32)
    return stacked(repeat(4, lambda i, s: with_item(s, 3 - i, x * as_float(i)), items), UNKNOWN)


@program(VECTOR, VECTOR)
def list_push_and_pop(x: Tensor, y: Tensor) -> Any:
    items = ops.EmptyTensorList(element_shape=[3], max_num_elements=4, **F32)
    items, top = popped(pushed(pushed(items, x), y))
    items, second = popped(pushed(items, x * y))
    return top, second, popped(items)[1]


@program(ROWS, 4)
def list_as_stack_between_loops(rows: Tensor, n: Tensor) -> Any:
    def unwind(i: Tensor, items: Tensor, y: Tensor) -> Any:
        items, top = popped(items)
        return items, y * 2 + tf.ensure_shape(top, [3])

    empty = ops.EmptyTensorList(element_shape=UNKNOWN, max_num_elements=5, **F32)
    return repeat(n, unwind, repeat(n, lambda i, s: pushed(s, rows[i]), empty), tf.zeros(3))[1]


@program(ROWS, whole(7, below=5))
def list_gather(rows: Tensor, indices: Tensor) -> Any:
    items = listed(rows)
    return ops.TensorListGather(input_handle=items, indices=indices, element_shape=[3], **F32)


@program(real(4, 2, 3))
def list_concat(x: Tensor) -> Any:
    return ops.TensorListConcatV2(
        input_handle=listed(x), element_shape=[2, 3], leading_dims=tf.zeros([0], tf.int64), **F32
    )


@program(real(6, 3))
def list_split(x: Tensor) -> Any:
    items = ops.TensorListSplit(tensor=x, element_shape=[2, 3], lengths=[2, 2, 2])
    return stacked(items, [2, 3])


@program(real(4, 2, 3))
def list_element_shape(x: Tensor) -> Any:
    shape = partial(ops.TensorListElementShape, input_handle=listed(x))
    return shape(shape_type=tf.int32), shape(shape_type=tf.int64)


@program(ROWS, VECTOR)
def list_zeros_like_and_add_n(rows: Tensor, x: Tensor) -> Any:
    sparse = with_item(ops.ZerosLike(x=listed(rows)), 1, x)
    return stacked(ops.AddN(inputs=[sparse, listed(rows), sparse]))


@program(ROWS, **BOTH_WAYS)
def list_through_if(p: Tensor, rows: Tensor) -> Any:
    items = listed(rows)
    return stacked(tf.cond(p, lambda: with_item(items, 0, item_at(items, 3)), lambda: items))


@program(ROWS)
def list_through_call(rows: Tensor) -> Any:
    return stacked(function(lambda s: with_item(s, 2, -item_at(s, 1)))(listed(rows)))


@program(
    vectors=ROWS,
    scalars_int64=whole(6, below=99, dtype=np.int64),
    matrices_f16=real(3, 2, 2, dtype=np.float16),
)
def list_map_fn(rows: Tensor) -> Any:
    return tf.map_fn(lambda row: row * row + 1, rows)


@program(ROWS, whole(5, below=3))
def list_map_fn_structures(rows: Tensor, picks: Tensor) -> Any:
    return tf.map_fn(
        lambda pair: (pair[0][pair[1]], pair[0] > 0),
        (rows, picks),
        fn_output_signature=(tf.float32, tf.bool),
    )


@program(real(2, 4, 3))
def list_map_fn_nested(x: Tensor) -> Any:
    return tf.map_fn(lambda rows: tf.map_fn(lambda row: tf.cumsum(row) * rows[0], rows), x)


@program(ROWS, VECTOR)
def list_scan(rows: Tensor, x: Tensor) -> Any:
    return tf.scan(lambda a, b: a * x + b, rows), tf.scan(tf.subtract, rows, x, reverse=True)


@program(ROWS, VECTOR)
def list_folds(rows: Tensor, x: Tensor) -> Any:
    return tf.foldl(lambda a, b: a * x - b, rows), tf.foldr(lambda a, b: a * b + 1, rows, x)


@program(ROWS, VECTOR)
def list_map_fn_gradient(rows: Tensor, x: Tensor) -> Any:
    return with_gradients(lambda: tf.map_fn(lambda row: tf.tanh(row * x), rows), rows, x)


@program(ROWS, MATRIX)
def list_scan_gradient(rows: Tensor, w: Tensor) -> Any:
    def cell(state: Tensor, row: Tensor) -> Tensor:
        return tf.tanh(tf.linalg.matvec(w, state) + row)

    return with_gradients(lambda: tf.scan(cell, rows, tf.zeros(3)), rows, w)


@program(VECTOR, VECTOR, all_written=6, stops_early=4)
def list_tensor_array_recurrence(n: Tensor, x: Tensor, y: Tensor) -> Any:
    start = tf.TensorArray(tf.float32, 6, element_shape=[3], clear_after_read=False)
    start = start.write(0, x).write(1, y)
    return repeat(n - 2, lambda i, a: a.write(i + 2, a.read(i) - a.read(i + 1)), start).stack()


@regression(ROWS)
def list_split_unevenly(rows: Tensor) -> Any:
    array = tf.TensorArray(rows.dtype, 3, infer_shape=False)
    pieces = array.split(rows, [1, 0, rows.shape[0] - 1])
    return [pieces.read(i) for i in range(3)], pieces.concat()


@regression(MIXED_SIGNS)
def list_grows_on_some_trips(x: Tensor) -> Any:
    def step(i: Tensor, kept: Any) -> Any:
        return tf.cond(x[i] > 0, lambda: kept.write(kept.size(), x[i] * 2), lambda: kept)

    kept = repeat(6, step, tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[]))
    return kept.stack(), kept.size()


@regression(real(4, 2))
def list_of_growing_items(x: Tensor) -> Any:
    pieces = tf.TensorArray(tf.float32, 3, infer_shape=False)
    pieces = repeat(3, lambda i, a: a.write(i, x[: i + 1] * 2), pieces)
    return pieces.concat(), pieces.read(1)


@regression(ROWS)
def list_resize_and_scatter(rows: Tensor) -> Any:
    items = ops.TensorListScatterV2(
        tensor=rows[:2], indices=[3, 0], element_shape=[3], num_elements=-1
    )
    shorter, _ = ops.TensorListPopBack(input_handle=items, element_shape=[3], **F32)
    longer = ops.TensorListResize(input_handle=shorter, size=6)
    longer = ops.TensorListScatterIntoExistingList(
        input_handle=longer, tensor=rows[2:4], indices=[5, 1]
    )
    older = ops.TensorListScatter(tensor=rows[:2], indices=[1, 0], element_shape=[3])
    stacks = [
        ops.TensorListStack(input_handle=s, element_shape=[3], **F32) for s in (items, longer)
    ]
    return stacks, ops.TensorListConcat(input_handle=older, element_shape=[3], **F32)


@regression(ROWS)
def list_scatter_of_kept_rows(rows: Tensor) -> Any:
    kept = tf.boolean_mask(rows, rows[:, 0] > tf.reduce_min(rows[:, 0]))
    count = tf.shape(kept)[0]
    return tf.TensorArray(kept.dtype, count).scatter(tf.range(count)[::-1], kept).stack()

"""StableHLO that JAX does not write itself, with the values that its CPU compiler gives."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax._src.interpreters.mlir import make_ir_context
from jax.extend.backend import get_backend, get_compile_options
from jaxlib import _jax
from jaxlib.mlir import ir

from cases import Writer

ALIASES = """
!x = tensor<2x3xf32>
!v = tensor<3xf32>
!f = tensor<f32>
!i = tensor<2x2xi32>
!c = tensor<2x3xcomplex<f32>>
"""

# Each has `%x` and `%y` of the type `!x`, a positive `%v` and indices `%i`. It ends with a return.
BODIES = {
    "batch_norm": """
      %a:3 = "stablehlo.batch_norm_training"(%x, %v, %v) {epsilon = 0.1 : f32, feature_index = 1}
        : (!x, !v, !v) -> (!x, !v, !v)
      %b = "stablehlo.batch_norm_inference"(%y, %v, %v, %a#1, %a#2)
        {epsilon = 0.1 : f32, feature_index = 1} : (!x, !v, !v, !v, !v) -> !x
      %c:3 = "stablehlo.batch_norm_grad"(%x, %v, %a#1, %a#2, %y)
        {epsilon = 0.1 : f32, feature_index = 1} : (!x, !v, !v, !v, !x) -> (!x, !v, !v)
      return %a#0, %a#2, %b, %c#0, %c#1, %c#2 : !x, !v, !x, !x, !v, !v""",
    "map_with_an_outer_constant": """
      %two = stablehlo.constant dense<2.0> : !f
      %a = "stablehlo.map"(%x, %y) ({ ^bb0(%p: !f, %q: !f):
        %r = stablehlo.multiply %p, %two : !f
        %s = stablehlo.subtract %r, %q : !f
        stablehlo.return %s : !f
      }) {dimensions = array<i64: 0, 1>} : (!x, !x) -> !x
      return %a : !x""",
    "scatter_into_two": """
      %at = stablehlo.constant dense<[[1], [0]]> : tensor<2x1xi32>
      %a:2 = "stablehlo.scatter"(%x, %y, %at, %y, %x) ({ ^bb0(%p: !f, %q: !f, %r: !f, %s: !f):
        %t = stablehlo.add %p, %r : !f
        %u = stablehlo.multiply %q, %s : !f
        stablehlo.return %t, %u : !f, !f
      }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
        inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
        : (!x, !x, tensor<2x1xi32>, !x, !x) -> (!x, !x)
      return %a#0, %a#1 : !x, !x""",
    "early_ops": """
      %a = stablehlo.dot %x, %v : (!x, !v) -> tensor<2xf32>
      %b = stablehlo.broadcast %v, sizes = [2] : (!v) -> !x
      %c = "stablehlo.torch_index_select"(%x, %i) {dim = 1, batch_dims = 1}
        : (!x, !i) -> tensor<2x2xf32>
      %d = stablehlo.einsum %x, %y, config = "ab,cb->ca" : (!x, !x) -> tensor<2x2xf32>
      return %a, %b, %c, %d : tensor<2xf32>, !x, tensor<2x2xf32>, tensor<2x2xf32>""",
    "complex_order": """
      %p = stablehlo.complex %x, %y : !c
      %q = stablehlo.complex %y, %x : !c
      %a = stablehlo.maximum %p, %q : !c
      %b = stablehlo.minimum %p, %q : !c
      return %a, %b : !c, !c""",
    "upper_factor_and_right_side": """
      %m = stablehlo.constant dense<[[4.0, 1.0, 0.5], [9.0, 3.0, 1.0], [9.0, 9.0, 2.0]]>
        : tensor<3x3xf32>
      %u = stablehlo.cholesky %m, lower = false : tensor<3x3xf32>
      %a = "stablehlo.triangular_solve"(%u, %x) {left_side = false, lower = false,
        unit_diagonal = true, transpose_a = #stablehlo<transpose TRANSPOSE>}
        : (tensor<3x3xf32>, !x) -> !x
      return %a : !x""",
    "chlo_broadcasts": """
      %a = chlo.broadcast_subtract %x, %v {broadcast_dimensions = array<i64: 1>} : (!x, !v) -> !x
      %b = chlo.broadcast_compare %v, %y {comparison_direction = #chlo<comparison_direction LT>}
        : (!v, !x) -> tensor<2x3xi1>
      return %a, %b : !x, tensor<2x3xi1>""",
    "tuples_and_tokens": """
      %token = stablehlo.after_all : !stablehlo.token
      %t = stablehlo.tuple %x, %token : tuple<!x, !stablehlo.token>
      %a = stablehlo.get_tuple_element %t[0] : (tuple<!x, !stablehlo.token>) -> !x
      %b:2 = stablehlo.optimization_barrier %a, %v : !x, !v
      return %b#0, %b#1 : !x, !v""",
}


def evaluate(text: str, arrays: list[Any]) -> list[np.ndarray]:
    backend = get_backend("cpu")
    devices = _jax.DeviceList(tuple(backend.devices()[:1]))
    with make_ir_context():
        loaded = backend.compile_and_load(ir.Module.parse(text), devices, get_compile_options(1, 1))
    return [np.asarray(result) for result in loaded.execute(jax.device_put(arrays))]


def write(out: Writer) -> None:
    for name, body in BODIES.items():
        rng = out.rng(name)
        x, y = rng.standard_normal((2, 2, 3), np.float32)
        arrays = [x, y, rng.uniform(0.5, 2, 3).astype("f4"), rng.integers(0, 3, (2, 2), np.int32)]
        results = body.rsplit(" : ", 1)[1]
        head = f"func.func @main(%x: !x, %y: !x, %v: !v, %i: !i) -> ({results})"
        text = f"{ALIASES}{head} {{{body}\n}}\n"
        (out.path(name) / "model.mlir").write_text(text)
        inputs = {f"arg{i}": array for i, array in enumerate(arrays)}
        expected = {f"result{i}": value for i, value in enumerate(evaluate(text, arrays))}
        out.add(name, model="model.mlir", inputs=inputs, expected=expected)

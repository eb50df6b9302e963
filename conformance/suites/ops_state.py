"""Resource variables and optimizer updates."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library

from cases import Writer
from suites._feeds import Feed, c64, fp, i32, i64, pred, variable
from suites._one_op import Case, ops, record, record_refusal, regressions

ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def variable_ops(case: Case) -> None:
    for variant, value in {
        "f32": fp("35"),
        "scalar_int64": i64("", 1 << 40, 1 << 50),
        "bf16": fp("7"),
    }.items():
        for op in ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"):
            case(f"{op}_{variant}", resource=variable(value), value=value)
    flags = pred.drawn(lambda rng: rng.random(9) < 0.5)
    case("AssignVariableOp_bool", resource=variable(flags), value=flags, validate_shape=True)
    waves = c64.drawn(lambda rng: np.exp(1j * rng.uniform(0, 6, 5)))
    case("AssignAddVariableOp_complex64", resource=variable(waves), value=waves)
    case("ReadVariableOp_f64", resource=variable(fp("23")), dtype=tf.float64)
    case("ReadVariableOp_empty", resource=variable(fp("03")), dtype=tf.float32)
    case("VarIsInitializedOp_fed", resource=variable(fp("3")))
    case("VariableShape_int32", input=variable(fp("215")))
    case("VariableShape_scalar_int64", input=variable(fp("")), out_type=tf.int64)

    for variant, begin, end, strides, shape, masks in [
        ("block", [1, 0, 2], [3, 4, 5], [1, 1, 1], (2, 4, 3), {}),
        ("reversed", [-2, 3], [0, 0], [-1, -1], (3, 3, 6), {"end_mask": 1}),
        (
            "shrink_ellipsis",
            [0, -2],
            [0, -1],
            [1, 1],
            (4, 5),
            {"ellipsis_mask": 1, "shrink_axis_mask": 2},
        ),
        ("new_axis", [0, 3], [0, 2], [1, 1], (1, 2, 5, 6), {"new_axis_mask": 1, "begin_mask": 2}),
    ]:
        case(
            f"ResourceStridedSliceAssign_{variant}",
            ref=variable(fp("456")),
            begin=begin,
            end=end,
            strides=strides,
            value=fp(shape),
            **masks,
        )

    halves = {"num_splits": [2, 1], "paddings": [1, 0]}
    case(
        "ReadVariableXlaSplitND_padded",
        resource=variable(fp("53")),
        T=tf.float32,
        N=2,
        oracle="xla",
        **halves,
    )

    def concat(resource: tf.Tensor, top: tf.Tensor, bottom: tf.Tensor) -> tf.Operation:
        return ops.AssignVariableXlaConcatND(
            resource=resource, inputs=[top, bottom], num_concats=[2, 1], paddings=[1, 0]
        )

    case(
        "AssignVariableXlaConcatND_padded",
        concat,
        resource=variable(fp("53")),
        top=fp("33"),
        bottom=fp("33"),
        oracle="xla",
    )


def gathers_and_scatters(case: Case) -> None:
    for variant, indices, batch_dims in [
        ("vector", i32("7", 0, 4), 0),
        ("scalar", i32("", 0, 4), 0),
        ("matrix_int64", i64("23", 0, 4), 0),
        ("empty", i32("0", 0, 4), 0),
        ("batch_dims", i32("52", 0, 3), 1),
        ("two_batch_dims", i32("542", 0, 2), 2),
    ]:
        case(
            f"ResourceGather_{variant}",
            resource=variable(fp("543")),
            indices=indices,
            dtype=tf.float32,
            batch_dims=batch_dims,
        )

    def distinct(*shape: int) -> Feed:
        return i32.drawn(lambda rng: rng.permutation(6)[: np.prod(shape)].reshape(shape))

    for kind in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Update"):
        op, table = f"ResourceScatter{kind}", variable(fp("63", -1, 3))
        # Which of two updates to one row wins is not defined; the other kinds accumulate.
        rows = distinct(4) if kind == "Update" else i32("9", 0, 4)
        updates = fp([4 if kind == "Update" else 9, 3], 0.5, 2)
        case(f"{op}_rows", resource=table, indices=rows, updates=updates)
        if kind in ("Sub", "Div", "Update"):
            case(
                f"{op}_scalar_update_f64",
                resource=table,
                indices=distinct(3),
                updates=fp("", 0.5, 2),
            )
        case(
            f"{op}_matrix_indices_int32",
            resource=variable(i32("63", -50, 49)),
            indices=distinct(2, 2).map(i64.const),
            updates=i32("223", 2, 8),
        )
    case(
        "ResourceScatterAdd_scalar_index_f16",
        resource=variable(fp("63")),
        indices=i32("", 0, 5),
        updates=fp("3"),
    )

    cells = i32.drawn(lambda rng: np.stack(np.divmod(rng.permutation(12)[:6], 3), -1))
    for kind in ("Add", "Sub", "Update"):
        op = f"ResourceScatterNd{kind}"
        case(f"{op}_elements", ref=variable(fp("43")), indices=cells, updates=fp("6"))
        rows = distinct(2, 2, 1) if kind == "Update" else i64("221", 0, 2)
        case(f"{op}_slices", ref=variable(fp("623")), indices=rows, updates=fp("2223"))


def in_function(x: tf.Tensor, shared_name: str) -> Any:
    @tf.function(autograph=False)
    def accumulate(x: tf.Tensor) -> Any:
        handle = ops.VarHandleOp(
            dtype=x.dtype, shape=x.shape, shared_name=shared_name, name="local"
        )
        before = ops.VarIsInitializedOp(resource=handle)
        ops.AssignVariableOp(resource=handle, value=x)
        ops.AssignAddVariableOp(resource=handle, value=x * x)
        return before, ops.ReadVariableOp(resource=handle, dtype=x.dtype)

    return accumulate(x), accumulate(-x)


def variable_corners(case: Case) -> None:
    table, cells = variable(fp("43")), i32.of([[1, 2], [3, 0], [1, 2]])
    case("ResourceGatherNd_elements", resource=table, indices=cells, dtype=tf.float32)
    for kind in ("Max", "Min"):
        case(f"ResourceScatterNd{kind}_repeats", ref=table, indices=cells, updates=fp("3"))

    def read_together(first: tf.Tensor, second: tf.Tensor) -> Any:
        ops.DisableCopyOnRead(resource=first)
        handles, types = [first, second], [tf.float32, tf.int32]
        return op_def_library.apply_op("_ReadVariablesOp", "read", resources=handles, dtypes=types)

    case("ReadVariablesOp_two", read_together, first=table, second=variable(i32("2", 0, 8)))
    case("VarHandleOp_local", partial(in_function, shared_name=ANONYMOUS), x=fp("3"))


def optimizers(case: Case) -> None:
    signed, positive = variable(fp("57")), variable(fp("57", 0.2, 2))
    rate, decay, small = fp("", 0.2, 0.5), fp("", 0.6, 0.9), fp("", 0.05, 0.2)
    sparsity = {"l1": fp("", 0.4, 0.6), "l2": small}
    adam = {
        "m": signed,
        "v": positive,
        "beta1_power": rate,
        "lr": rate,
        "beta1": decay,
        "beta2": decay,
        "epsilon": small,
    }
    rms = {
        "ms": positive,
        "mom": signed,
        "lr": rate,
        "rho": decay,
        "momentum": decay,
        "epsilon": small,
    }
    ftrl = {"accum": positive, "linear": signed, "lr": rate, "lr_power": fp.of(-0.5), **sparsity}
    momentum = {"accum": signed, "lr": rate, "momentum": decay}
    sign = {"m": signed, "lr": rate, "sign_decay": decay, "beta": decay}
    nesterov = {"nesterov": {"use_nesterov": True}}
    frozen = {"frozen_slots": {"update_slots": False}}
    no_l1 = {"no_l1": {"l1": fp.of(0)}}
    scaled = {"power": {"lr_power": fp.of(-0.3)}, "linear_by_lr": {"multiply_linear_by_lr": True}}
    table: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "GradientDescent": ({"alpha": rate}, {}),
        "ProximalGradientDescent": ({"alpha": rate, **sparsity}, no_l1),
        "Momentum": (momentum, nesterov),
        "KerasMomentum": (momentum, nesterov),
        "Adagrad": ({"accum": positive, "lr": rate}, frozen),
        "AdagradV2": ({"accum": positive, "lr": rate, "epsilon": small}, frozen),
        "ProximalAdagrad": ({"accum": positive, "lr": rate, **sparsity}, no_l1),
        "AdagradDA": (
            {
                "gradient_accumulator": signed,
                "gradient_squared_accumulator": positive,
                "lr": rate,
                "global_step": i64.of(2),
                **sparsity,
            },
            no_l1,
        ),
        "Adadelta": (
            {
                "accum": positive,
                "accum_update": positive,
                "lr": rate,
                "rho": decay,
                "epsilon": small,
            },
            {},
        ),
        "Adam": ({**adam, "beta2_power": decay}, nesterov),
        "AdaMax": (adam, {}),
        "RMSProp": (rms, {}),
        "CenteredRMSProp": ({**rms, "mg": variable(fp("57", -0.3, 0.3))}, {}),
        "Ftrl": (ftrl, scaled),
        "FtrlV2": ({**ftrl, "l2_shrinkage": small}, scaled),
        "AddSign": ({**sign, "alpha": decay}, {}),
        "PowerSign": ({**sign, "logbase": decay}, {}),
    }
    # Some gradients are zero, as the sign rules and the shrinkage treat zero apart.
    gradient = fp.drawn(lambda rng: rng.uniform(-1, 1, (5, 7)) * (rng.random((5, 7)) < 0.85))
    other_types = {
        "GradientDescent": "bf16",
        "Momentum": "f16",
        "Adam": "bf16",
        "RMSProp": "f16",
        "AdagradDA": "f64",
        "Ftrl": "f64",
        "PowerSign": "f64",
    }
    for kind, (operands, extras) in table.items():
        step = {"var": signed, "delta" if kind.endswith("Descent") else "grad": gradient}
        variants = {"f32": {}, **extras}
        if kind in other_types:
            variants[other_types[kind]] = {"use_locking": True}
        for variant, changes in variants.items():
            case(f"ResourceApply{kind}_{variant}", **{**step, **operands, **changes})


def sparse_optimizers(case: Case) -> None:
    signed, positive = variable(fp("43")), variable(fp("43", 0.2, 2))
    rate, decay = fp("", 0.2, 0.5), fp("", 0.6, 0.9)
    penalties = {"l1": rate, "l2": rate}
    rms = {"ms": positive, "mom": signed, "rho": decay, "momentum": decay, "epsilon": decay}
    ftrl = {"accum": positive, "linear": signed, "lr_power": fp.of(-0.5), **penalties}
    sums = {"gradient_accumulator": signed, "gradient_squared_accumulator": positive}
    table: dict[str, dict[str, Any]] = {
        "Momentum": {"accum": signed, "momentum": decay, "use_nesterov": True},
        "KerasMomentum": {"accum": signed, "momentum": decay},
        "Adagrad": {"accum": positive},
        "AdagradV2": {"accum": positive, "epsilon": rate},
        "ProximalAdagrad": {"accum": positive, **penalties},
        "AdagradDA": {**sums, "global_step": i64.of(2), **penalties},
        "Adadelta": {"accum": positive, "accum_update": positive, "rho": decay, "epsilon": rate},
        "RMSProp": rms,
        "CenteredRMSProp": {**rms, "mg": variable(fp("43", -0.3, 0.3))},
        "Ftrl": ftrl,
        "FtrlV2": {**ftrl, "l2_shrinkage": rate},
    }
    rows = {"var": signed, "grad": fp("33"), "indices": i64.of([2, 0, 2])}
    for kind, operands in table.items():
        case(f"ResourceSparseApply{kind}_repeated_row", lr=rate, **rows, **operands)
    case("ResourceSparseApplyProximalGradientDescent_repeated_row", alpha=rate, **rows, **penalties)
    betas = dict.fromkeys(["beta1_power", "beta2_power", "beta1", "beta2"], decay)
    adam = {"var": signed, "m": signed, "v": positive, "lr": rate, "epsilon": rate, **betas}
    case("ResourceApplyAdamWithAmsgrad_f32", vhat=positive, grad=fp("43"), **adam)


def compile_time_handle(out: Writer) -> None:
    """The op has no kernel: it only marks a variable of a graph that is compiled ahead of time."""
    with tf.Graph().as_default() as graph:
        handle = ops.VarHandleOp(dtype=tf.float32, shape=[2], name="v")
        ops.ReadVariableOp(resource=handle, dtype=tf.float32, name="read")
    definition, value = graph.as_graph_def(), np.array([1.5, -2], np.float32)
    definition.node[0].op = "_XlaAotOnlyVarHandleOp"
    definition.node[0].attr.pop("allowed_devices")
    out.graph(
        "XlaAotOnlyVarHandleOp",
        definition,
        ["read:0"],
        inputs={"v": value},
        expected={"read:0": value},
        regression=True,
    )


def write(out: Writer) -> None:
    for family in (variable_ops, gathers_and_scatters, optimizers):
        family(partial(record, out))
    for family in (variable_corners, sparse_optimizers):
        family(regressions(out))
    named = partial(in_function, shared_name="kept")
    record_refusal(out, "VarHandleOp_named_in_function", ["local", "outside the function"], named)
    compile_time_handle(out)

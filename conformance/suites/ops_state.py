"""Resource variables and optimizer updates."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._operands import Case, Feed, given, ops, real, record, variable, whole


def variable_ops(case: Case) -> None:
    for variant, value in {
        "f32": real(3, 5),
        "scalar_int64": whole(low=1 << 40, high=1 << 50, dtype=np.int64),
        "bf16": real(7),
    }.items():
        for op in ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"):
            case(f"{op}_{variant}", resource=variable(value), value=value)
    flags = Feed(lambda rng: rng.random(9) < 0.5, np.bool_)
    case("AssignVariableOp_bool", resource=variable(flags), value=flags, validate_shape=True)
    waves = Feed(lambda rng: np.exp(1j * rng.uniform(0, 6, 5)), np.complex64)
    case("AssignAddVariableOp_complex64", resource=variable(waves), value=waves)
    case("ReadVariableOp_f64", resource=variable(real(2, 3)), dtype=tf.float64)
    case("ReadVariableOp_empty", resource=variable(real(0, 3)), dtype=tf.float32)
    case("VarIsInitializedOp_fed", resource=variable(real(3)))
    case("VariableShape_int32", input=variable(real(2, 1, 5)))
    case("VariableShape_scalar_int64", input=variable(real()), out_type=tf.int64)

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
            ref=variable(real(4, 5, 6)),
            begin=begin,
            end=end,
            strides=strides,
            value=real(*shape),
            **masks,
        )

    halves = {"num_splits": [2, 1], "paddings": [1, 0]}
    case(
        "ReadVariableXlaSplitND_padded",
        resource=variable(real(5, 3)),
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
        resource=variable(real(5, 3)),
        top=real(3, 3),
        bottom=real(3, 3),
        oracle="xla",
    )


def gathers_and_scatters(case: Case) -> None:
    for variant, indices, batch_dims in [
        ("vector", whole(7, high=5), 0),
        ("scalar", whole(high=5), 0),
        ("matrix_int64", whole(2, 3, high=5, dtype=np.int64), 0),
        ("empty", whole(0, high=5), 0),
        ("batch_dims", whole(5, 2, high=4), 1),
        ("two_batch_dims", whole(5, 4, 2, high=3), 2),
    ]:
        case(
            f"ResourceGather_{variant}",
            resource=variable(real(5, 4, 3)),
            indices=indices,
            dtype=tf.float32,
            batch_dims=batch_dims,
        )

    def distinct(*shape: int) -> Feed:
        return Feed(lambda rng: rng.permutation(6)[: np.prod(shape)].reshape(shape), np.int32)

    for kind in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Update"):
        op, table = f"ResourceScatter{kind}", variable(real(6, 3, high=3))
        # Which of two updates to one row wins is not defined; the other kinds accumulate.
        rows = distinct(4) if kind == "Update" else whole(9, high=5)
        updates = real(4 if kind == "Update" else 9, 3, low=0.5, high=2)
        case(f"{op}_rows", resource=table, indices=rows, updates=updates)
        if kind in ("Sub", "Div", "Update"):
            case(
                f"{op}_scalar_update_f64",
                resource=table,
                indices=distinct(3),
                updates=real(low=0.5, high=2),
            )
        case(
            f"{op}_matrix_indices_int32",
            resource=variable(whole(6, 3, low=-50, high=50)),
            indices=replace(distinct(2, 2), dtype=np.int64),
            updates=whole(2, 2, 3, low=2, high=9),
        )
    case(
        "ResourceScatterAdd_scalar_index_f16",
        resource=variable(real(6, 3)),
        indices=whole(high=6),
        updates=real(3),
    )

    cells = Feed(lambda rng: np.stack(np.divmod(rng.permutation(12)[:6], 3), -1), np.int32)
    for kind in ("Add", "Sub", "Update"):
        op = f"ResourceScatterNd{kind}"
        case(f"{op}_elements", ref=variable(real(4, 3)), indices=cells, updates=real(6))
        rows = distinct(2, 2, 1) if kind == "Update" else whole(2, 2, 1, high=3, dtype=np.int64)
        case(f"{op}_slices", ref=variable(real(6, 2, 3)), indices=rows, updates=real(2, 2, 2, 3))


def optimizers(case: Case) -> None:
    signed, positive = variable(real(5, 7)), variable(real(5, 7, low=0.2, high=2))
    rate, decay, small = real(low=0.2, high=0.5), real(low=0.6, high=0.9), real(low=0.05, high=0.2)
    sparsity = {"l1": real(low=0.4, high=0.6), "l2": small}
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
    ftrl = {"accum": positive, "linear": signed, "lr": rate, "lr_power": given(-0.5), **sparsity}
    momentum = {"accum": signed, "lr": rate, "momentum": decay}
    sign = {"m": signed, "lr": rate, "sign_decay": decay, "beta": decay}
    nesterov = {"nesterov": {"use_nesterov": True}}
    frozen = {"frozen_slots": {"update_slots": False}}
    no_l1 = {"no_l1": {"l1": given(0)}}
    scaled = {"power": {"lr_power": given(-0.3)}, "linear_by_lr": {"multiply_linear_by_lr": True}}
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
                "global_step": given(2, np.int64),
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
        "CenteredRMSProp": ({**rms, "mg": variable(real(5, 7, low=-0.3, high=0.3))}, {}),
        "Ftrl": (ftrl, scaled),
        "FtrlV2": ({**ftrl, "l2_shrinkage": small}, scaled),
        "AddSign": ({**sign, "alpha": decay}, {}),
        "PowerSign": ({**sign, "logbase": decay}, {}),
    }
    # Some gradients are zero, as the sign rules and the shrinkage treat zero apart.
    gradient = Feed(lambda rng: rng.uniform(-1, 1, (5, 7)) * (rng.random((5, 7)) < 0.85))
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


def write(out: Writer) -> None:
    for family in (variable_ops, gathers_and_scatters, optimizers):
        family(partial(record, out))

//! Precision, bits, barriers and custom calls.

use tpubridge_hlo::{CustomCall, Layouts, RngAlgorithm};

use crate::executor::xla_dtype;
use crate::prelude::*;

/// The targets that XLA compiles itself. A CPU or GPU plugin takes any other name for a function in
/// its own process, which a request must not be able to call.
const TARGETS: [&str; 4] = [MOSAIC, "Qr", "ProductOfElementaryHouseholderReflectors", "Eigh"];
/// A Pallas kernel.
const MOSAIC: &str = "tpu_custom_call";

pub fn register(ops: &mut Registry) {
    ops.add("XlaReducePrecision", |op| {
        let bits = |name| Ok::<_, Diagnostic>(op.attr::<i64>(name)?.clamp(-1, 1 << 10) as i32);
        let operand = op.input("operand")?;
        Ok(operand.reduce_precision(bits("exponent_bits")?, bits("mantissa_bits")?).into())
    });
    ops.add("XlaRngBitGenerator", random_bits);
    ops.add("XlaOptimizationBarrier", |op| Ok(op.hlo().barrier(&op.input_list("input")?).into()));
    ops.add("XlaDequantize", dequantize);
    for name in ["XlaCustomCall", "XlaCustomCallV2"] {
        ops.add(name, custom_call).limits(
            "the target is tpu_custom_call, Qr, ProductOfElementaryHouseholderReflectors or Eigh",
        );
    }
}

fn random_bits(op: &Op) -> Lowered {
    let (state, dtype) = (op.ranked("initial_state", 1)?, op.dtype_attr("dtype")?);
    let (algorithm, most_words) = match op.const_int("algorithm")? {
        1 => (RngAlgorithm::Philox, 3),
        2 => (RngAlgorithm::ThreeFry, 2),
        3 => (RngAlgorithm::Default, 3),
        other => bail!(InvalidNode, "the algorithm is {other}, but must be 1, 2 or 3"),
    };
    require!(
        (2..=most_words).contains(&state.count()),
        "`initial_state` must hold a key and a counter, but it is {state}"
    );
    let [next, bits] = state.rng_bits(algorithm, dtype.unsigned(), &op.const_dims("shape")?);
    Ok([next, bits.convert(dtype)].into())
}

/// Each word holds four bytes, the first at the top. The op defines its arithmetic in `bf16`.
fn dequantize(op: &Op) -> Lowered {
    let (hlo, words, mode) = (op.hlo(), op.ranked_at_least("input", 1)?, op.attr::<&str>("mode")?);
    require!(mode == "MIN_COMBINED", "`mode` is {mode}, but must be MIN_COMBINED");
    let end = |name| Ok::<_, Diagnostic>(hlo.scalar(Dtype::BF16, op.attr::<f32>(name)?));
    let (low, high) = (end("min_range")?, end("max_range")?);
    let shifts = hlo.vector(Dtype::U32, [24, 16, 8, 0]);
    let bytes = words.insert_axis(words.rank()).shift_right_logical(shifts) & 0xFF;
    let mut dims = words.dims().to_vec();
    dims[words.rank() - 1] = dims[words.rank() - 1].saturating_mul(4);
    let values = bytes.reshape(&dims).convert(Dtype::BF16) * ((high - low) / 255.0) + low;
    let mut order = values.axes();
    if op.attr("transpose_output")? {
        order.reverse();
    }
    Ok(values.transpose(&order).into())
}

fn custom_call(op: &Op) -> Lowered {
    let is_v1 = op.name() == "XlaCustomCall";
    let target: &str = op.attr(if is_v1 { "target_name" } else { "call_target_name" })?;
    let (dtypes, shapes): (Vec<DataType>, Vec<PartialShape>) = match is_v1 {
        true => (vec![op.attr("dtype")?], vec![op.attr("shape")?]),
        false => (op.attr("result_dtypes")?, op.attr("result_shapes")?),
    };
    if !TARGETS.contains(&target) {
        let foreign =
            error!(Unsupported, "the custom call target `{target}` is not one of XLA's own");
        return Err(foreign
            .note(format!("the targets are {}", TARGETS.join(", ")))
            .help("write it as a Pallas kernel or in supported ops, or keep it on the host"));
    }
    require!(dtypes.len() == shapes.len(), "each result needs one type and one shape");
    let result = |(&dtype, shape): (&DataType, &PartialShape)| match shape.known() {
        Some(dims) => Ok(op.hlo().zeros(xla_dtype(dtype)?, dims).shape().clone()),
        None => bail!(InvalidNode, "a result's shape must be known in full, but is {shape}"),
    };
    let results = dtypes.iter().zip(&shapes).map(result).collect::<Result<Vec<Shape>>>()?;
    let operands = op.input_list(if is_v1 { "args" } else { "operands" })?;
    let row_major = |shape: &Shape| (0..shape.dims().len() as i64).rev().collect();
    let layouts = Layouts {
        operands: operands.iter().map(|each| row_major(each.shape())).collect(),
        results: results.iter().map(row_major).collect(),
    };
    let call = CustomCall {
        has_side_effect: op.attr_or("has_side_effect", false)?,
        layouts: (target == MOSAIC).then_some(layouts),
        ..CustomCall::new(target, op.attr::<&[u8]>("backend_config")?.to_vec())
    };
    let shape = if let [only] = &results[..] { only.clone() } else { Shape::Tuple(results) };
    Ok(op.hlo().custom_call(call, &operands, shape, None).parts(dtypes.len()).into())
}

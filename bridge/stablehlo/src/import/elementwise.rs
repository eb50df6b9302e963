//! Elementwise ops, of StableHLO and of `chlo`.

use tpubridge_diagnostic::{Result, bail, error};
use tpubridge_hlo::{Binary, Direction, Dtype, Scalar, Tensor, Unary, broadcast_dims};
use tpubridge_mlir::Attribute;

use super::step::{Results, Step};
use super::walk::Importer;

#[rustfmt::skip]
fn unary(name: &str) -> Option<Unary> {
    use Unary::*;
    Some(match name {
        "abs" => Abs, "cbrt" => Cbrt, "ceil" => Ceil, "cosine" => Cos,
        "count_leading_zeros" => LeadingZeros, "exponential" => Exp,
        "exponential_minus_one" => Expm1, "floor" => Floor, "imag" => Imag, "is_finite" => IsFinite,
        "log" => Log, "log_plus_one" => Log1p, "logistic" => Logistic, "negate" => Negate,
        "not" => Not, "popcnt" => PopulationCount, "real" => Real, "round_nearest_afz" => RoundAway,
        "round_nearest_even" => RoundEven, "rsqrt" => Rsqrt, "sign" => Sign, "sine" => Sin,
        "sqrt" => Sqrt, "tan" => Tan, "tanh" => Tanh,
        _ => return None,
    })
}

#[rustfmt::skip]
fn binary(name: &str) -> Option<Binary> {
    use Binary::*;
    Some(match name {
        "add" => Add, "and" => And, "atan2" => Atan2, "complex" => Complex, "divide" => Divide,
        "maximum" => Maximum, "minimum" => Minimum, "multiply" => Multiply, "or" => Or,
        "power" => Power, "remainder" => Remainder, "shift_left" => ShiftLeft,
        "shift_right_arithmetic" => ShiftRightArithmetic,
        "shift_right_logical" => ShiftRightLogical, "subtract" => Subtract, "xor" => Xor,
        _ => return None,
    })
}

/// The builder broadcasts, which StableHLO does not.
fn same_dims(operands: &[Tensor]) -> Result<()> {
    match operands.windows(2).find(|pair| pair[0].dims() != pair[1].dims()) {
        Some(pair) => bail!(InvalidNode, "{} and {} differ in shape", pair[0], pair[1]),
        None => Ok(()),
    }
}

fn scalar_or_like<'b>(operand: Tensor<'b>, other: Tensor<'b>) -> Result<()> {
    if operand.rank() == 0 { Ok(()) } else { same_dims(&[operand, other]) }
}

/// StableHLO has these for booleans and complex numbers too.
fn arithmetic<'b>(op: Binary, a: Tensor<'b>, b: Tensor<'b>) -> Tensor<'b> {
    match (op, a.dtype()) {
        (Binary::Add, Dtype::Pred) => a | b,
        (Binary::Multiply, Dtype::Pred) => a & b,
        (Binary::Maximum, Dtype::C64 | Dtype::C128) => ordered(Direction::Ge, a, b).select(a, b),
        (Binary::Minimum, Dtype::C64 | Dtype::C128) => ordered(Direction::Le, a, b).select(a, b),
        _ => a.binary(op, b),
    }
}

/// Complex numbers go by their real parts first.
fn ordered<'b>(direction: Direction, a: Tensor<'b>, b: Tensor<'b>) -> Tensor<'b> {
    if !a.dtype().is_complex() || matches!(direction, Direction::Eq | Direction::Ne) {
        return a.compare(direction, b);
    }
    let (x, y) = (a.real(), b.real());
    x.eq(y).select(a.imag().compare(direction, b.imag()), x.compare(direction, y))
}

fn compare<'b>(step: Step<'_, 'b>) -> Result<Tensor<'b>> {
    let ([a, b], kind) = (step.exactly()?, step.word("compare_type"));
    same_dims(step.operands)?;
    let direction = step.case("comparison_direction", Direction::ALL, Direction::name)?;
    let suits = match kind {
        "SIGNED" => a.dtype().is_signed(),
        "UNSIGNED" => a.dtype().is_unsigned() || a.dtype() == Dtype::Pred,
        "FLOAT" => a.dtype().real().is_float(),
        "TOTALORDER" => a.dtype().is_float(),
        _ => true,
    };
    require!(suits, "{a} can't be compared as {kind}");
    Ok(if kind == "TOTALORDER" { a.compare_total(direction, b) } else { ordered(direction, a, b) })
}

/// A complex number is its two parts, side by side.
fn bitcast(x: Tensor, dtype: Dtype) -> Tensor {
    let (hlo, from) = (x.builder(), x.dtype());
    if from == dtype || !(from.is_complex() || dtype.is_complex()) {
        return x.bitcast(dtype);
    }
    let mut dims = x.dims().to_vec();
    match from.bits().cmp(&dtype.bits()) {
        std::cmp::Ordering::Greater => dims.push((from.bits() / dtype.bits()).into()),
        std::cmp::Ordering::Less => _ = dims.pop(),
        std::cmp::Ordering::Equal => {}
    }
    let parts = if from.is_complex() { hlo.stack(&[x.real(), x.imag()], x.rank()) } else { x };
    let ratio = i64::from(dtype.real().bits() / parts.dtype().bits());
    let rows = if ratio > 1 { parts.reshape(&[parts.count() / ratio, ratio]) } else { parts };
    let cast = rows.bitcast(dtype.real());
    if !dtype.is_complex() {
        return cast.reshape(&dims);
    }
    let pairs = cast.reshape(&[cast.count() / 2, 2]);
    pairs.at(1, 0).complex(pairs.at(1, 1)).reshape(&dims)
}

/// The upper half of the full product of integers.
fn multiply_high<'b>(a: Tensor<'b>, b: Tensor<'b>) -> Tensor<'b> {
    let dtype = a.dtype();
    if dtype.bits() < 64 {
        let wide = if dtype.bits() < 32 { Dtype::S32 } else { Dtype::S64 };
        let product = a.convert(wide) * b.convert(wide);
        return product.shift_right_logical(dtype.bits()).convert(dtype);
    }
    let (low, high) = (|x: Tensor<'b>| x & u32::MAX, |x: Tensor<'b>| x.shift_right_logical(32));
    let first = high(a) * low(b) + high(low(a) * low(b));
    let second = low(a) * high(b) + low(first);
    let unsigned = high(a) * high(b) + high(first) + high(second);
    if dtype.is_signed() {
        unsigned - a.lt(0).select(b, 0) - b.lt(0).select(a, 0)
    } else {
        unsigned
    }
}

/// The operands of a `chlo.broadcast_*` op, in one shape.
fn broadcast<'b>(step: Step<'_, 'b>) -> Results<'b> {
    let rank = step.operands.iter().map(|each| each.rank()).max().unwrap_or(0);
    let (axes, mut operands) = (step.axes("broadcast_dimensions"), step.operands.to_vec());
    for operand in operands.iter_mut().filter(|each| !axes.is_empty() && each.rank() < rank) {
        let size =
            |axis| axes.iter().position(|&own| own == axis).map_or(1, |own| operand.dim(own));
        *operand = operand.broadcast_in(&(0..rank).map(size).collect::<Vec<_>>(), &axes);
    }
    let dims =
        operands.iter().try_fold(Vec::new(), |dims, each| broadcast_dims(&dims, each.dims()));
    let dims = dims.ok_or_else(|| error!(InvalidNode, "the operands' shapes do not broadcast"))?;
    Ok(operands.iter().map(|each| each.broadcast_to(&dims)).collect())
}

impl<'b> Importer<'_, 'b> {
    pub fn elementwise(&mut self, step: Step<'_, 'b>) -> Result<Option<Tensor<'b>>> {
        if let (Some(op), &[x]) = (unary(step.name), step.operands) {
            if step.attributes.get("result_accuracy").is_some() {
                return Err(error!(Unsupported, "`result_accuracy` is not supported")
                    .help("leave the accuracy at its default"));
            }
            return Ok(Some(x.unary(op)));
        }
        if let (Some(op), &[a, b]) = (binary(step.name), step.operands) {
            return same_dims(step.operands).map(|()| Some(arithmetic(op, a, b)));
        }
        Ok(Some(match (step.name, step.operands) {
            ("compare", _) => compare(step)?,
            ("select", &[condition, a, b]) => {
                same_dims(&[a, b]).and(scalar_or_like(condition, a))?;
                condition.select(a, b)
            }
            ("clamp", &[low, x, high]) => {
                scalar_or_like(low, x).and(scalar_or_like(high, x))?;
                arithmetic(Binary::Minimum, arithmetic(Binary::Maximum, x, low), high)
            }
            ("convert", &[x]) => match step.dtype()? {
                Dtype::Pred if x.dtype().is_complex() => x.real().ne(0),
                dtype => x.convert(dtype),
            },
            ("bitcast_convert", &[x]) => bitcast(x, step.dtype()?),
            ("reduce_precision", &[x]) => {
                let bits = |name| step.integer(name).clamp(-1, 1 << 10) as i32;
                x.reduce_precision(bits("exponent_bits"), bits("mantissa_bits"))
            }
            _ => return Ok(None),
        }))
    }

    pub fn chlo(&mut self, step: Step<'_, 'b>) -> Results<'b> {
        if let Some(name) = step.name.strip_prefix("broadcast_") {
            let operands = broadcast(step)?;
            let plain = Step { name, operands: &operands, ..step };
            return self
                .elementwise(plain)?
                .map_or_else(|| self.chlo(plain), |result| Ok(vec![result]));
        }
        if step.name == "ragged_dot" {
            return Ok(vec![self.ragged_dot(step)?]);
        }
        same_dims(step.operands)?;
        let result = match (step.name, step.operands) {
            ("top_k", &[x]) => return Ok(x.top_k(step.integer("k")).into()),
            ("conj", &[x]) => x.conj(),
            ("erf", &[x]) => x.erf(),
            ("tan", &[x]) => x.tan(),
            ("is_inf", &[x]) => x.abs().convert(x.dtype().widened()).eq(f64::INFINITY),
            ("is_neg_inf", &[x]) => x.convert(x.dtype().widened()).eq(f64::NEG_INFINITY),
            ("is_pos_inf", &[x]) => x.convert(x.dtype().widened()).eq(f64::INFINITY),
            ("square", &[x]) => x.square(),
            ("mulhi", &[a, b]) if a.dtype().is_integer() && a.dtype() == b.dtype() => {
                multiply_high(a, b)
            }
            ("constant_like", &[x]) => {
                let value = match step.attributes.get("value") {
                    Some(&Attribute::Float(value, _)) => Scalar::from(value),
                    Some(&Attribute::Integer(value, _)) => value.into(),
                    Some(Attribute::Dense(_, values)) if values.len() == 1 => values.get(0),
                    _ => bail!(InvalidNode, "`value` must be a number"),
                };
                self.hlo.full(step.dtype()?, x.dims(), value)
            }
            (name, operands) => {
                self.surroundings.special_function(name, operands).ok_or_else(|| {
                    error!(Unsupported, "`chlo.{name}` is not supported on these operands")
                        .help("serialize the module with `jax.export`, which expands `chlo`")
                })?
            }
        };
        Ok(vec![result])
    }
}

//! Elementwise arithmetic, comparison and conversion.

use std::ops;

use crate::{Binary, Direction, Dtype, Literal, Operation, Scalar, Shape, Tensor, Unary};

/// A tensor, or a plain number that takes the type of the tensor beside it.
pub trait Operand<'b>: Copy {
    fn beside(self, other: Tensor<'b>) -> Tensor<'b>;

    fn as_tensor(self) -> Option<Tensor<'b>> {
        None
    }
}

impl<'b> Operand<'b> for Tensor<'b> {
    fn beside(self, _: Tensor<'b>) -> Tensor<'b> {
        self
    }

    fn as_tensor(self) -> Option<Tensor<'b>> {
        Some(self)
    }
}

impl<'b, T: Into<Scalar> + Copy> Operand<'b> for T {
    fn beside(self, other: Tensor<'b>) -> Tensor<'b> {
        other.scalar_like(self)
    }
}

/// The shape that `a` and `b` broadcast to under NumPy's rule.
pub fn broadcast_dims(a: &[i64], b: &[i64]) -> Option<Vec<i64>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut dims = long.to_vec();
    for (size, &other) in dims.iter_mut().rev().zip(short.iter().rev()) {
        match (*size, other) {
            (1, _) => *size = other,
            (_, 1) => {}
            (own, _) if own == other => {}
            _ => return None,
        }
    }
    Some(dims)
}

impl Unary {
    pub fn accepts(self, dtype: Dtype) -> bool {
        use Unary::*;
        match self {
            Not => dtype.is_integer() || dtype == Dtype::Pred,
            PopulationCount | LeadingZeros => dtype.is_integer(),
            Negate => dtype != Dtype::Pred,
            Abs | Sign => dtype != Dtype::Pred && !dtype.is_unsigned(),
            Floor | Ceil | RoundEven | RoundAway | Erf | Cbrt | IsFinite => dtype.is_float(),
            _ => dtype.is_float() || dtype.is_complex(),
        }
    }
}

impl Binary {
    pub fn accepts(self, dtype: Dtype) -> bool {
        use Binary::*;
        match self {
            Add | Subtract | Multiply | Divide | Power => dtype != Dtype::Pred,
            Remainder => dtype.is_integer() || dtype.is_float(),
            Maximum | Minimum => !dtype.is_complex(),
            Atan2 => dtype.is_float() || dtype.is_complex(),
            And | Or | Xor => dtype.is_integer() || dtype == Dtype::Pred,
            ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => dtype.is_integer(),
            Complex => matches!(dtype, Dtype::F32 | Dtype::F64),
        }
    }
}

macro_rules! methods {
    (unary: $($name:ident $op:ident),*) => {$(
        pub fn $name(self) -> Tensor<'b> {
            self.unary(Unary::$op)
        }
    )*};
    ($via:ident $kind:ident: $($name:ident $op:ident),*) => {$(
        pub fn $name(self, other: impl Operand<'b>) -> Tensor<'b> {
            self.$via($kind::$op, other)
        }
    )*};
}

impl<'b> Tensor<'b> {
    methods!(unary: abs Abs, sign Sign, floor Floor, ceil Ceil, round_even RoundEven,
        round_away RoundAway, exp Exp, expm1 Expm1, log Log, log1p Log1p, logistic Logistic,
        sqrt Sqrt, rsqrt Rsqrt, sin Sin, cos Cos, tan Tan, tanh Tanh, erf Erf, is_finite IsFinite,
        population_count PopulationCount, leading_zeros LeadingZeros, real Real, imag Imag);
    methods!(binary Binary: max Maximum, min Minimum, pow Power, atan2 Atan2, complex Complex,
        shift_left ShiftLeft, shift_right_logical ShiftRightLogical,
        shift_right_arithmetic ShiftRightArithmetic);
    methods!(compare Direction: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    pub fn unary(self, op: Unary) -> Tensor<'b> {
        let dtype = self.dtype();
        require!(self.builder, op.accepts(dtype), "`{}` is not defined for {dtype}", op.name());
        let result = match op {
            Unary::IsFinite => Dtype::Pred,
            Unary::Abs | Unary::Real | Unary::Imag => dtype.real(),
            _ => dtype,
        };
        self.builder.add(Operation::Unary(op), Shape::array(result, self.dims()), &[self])
    }

    pub fn binary(self, op: Binary, other: impl Operand<'b>) -> Tensor<'b> {
        let dtype = self.dtype();
        require!(self.builder, op.accepts(dtype), "`{}` is not defined for {dtype}", op.name());
        let result = dtype.complex().filter(|_| op == Binary::Complex).unwrap_or(dtype);
        self.pairwise(Operation::Binary(op), other.beside(self), result)
    }

    pub fn compare(self, direction: Direction, other: impl Operand<'b>) -> Tensor<'b> {
        let ordered = !matches!(direction, Direction::Eq | Direction::Ne);
        require!(self.builder, !(ordered && self.dtype().is_complex()), "{self} has no order");
        self.pairwise(
            Operation::Compare { direction, total_order: false },
            other.beside(self),
            Dtype::Pred,
        )
    }

    /// As `compare`, with floats ordered -NaN < -inf < -0 < +0 < inf < NaN.
    pub fn compare_total(self, direction: Direction, other: impl Operand<'b>) -> Tensor<'b> {
        if !self.dtype().is_float() {
            return self.compare(direction, other);
        }
        self.pairwise(
            Operation::Compare { direction, total_order: true },
            other.beside(self),
            Dtype::Pred,
        )
    }

    fn pairwise(self, op: Operation, other: Tensor<'b>, result: Dtype) -> Tensor<'b> {
        let builder = self.builder;
        require!(builder, self.dtype() == other.dtype(), "{self} and {other} differ in type");
        let Some(dims) = broadcast_dims(self.dims(), other.dims()) else {
            return builder.fail(format!("the shapes {self} and {other} do not broadcast"));
        };
        let operands = [self.broadcast_to(&dims), other.broadcast_to(&dims)];
        builder.add(op, Shape::Array(result, dims), &operands)
    }

    /// `self ? on_true : on_false`. All three broadcast, and one of the two must be a tensor.
    pub fn select(self, on_true: impl Operand<'b>, on_false: impl Operand<'b>) -> Tensor<'b> {
        let builder = self.builder;
        let Some(typed) = on_true.as_tensor().or(on_false.as_tensor()) else {
            return builder.fail("a selection between two plain numbers has no type".to_owned());
        };
        let (a, b) = (on_true.beside(typed), on_false.beside(typed));
        require!(builder, self.dtype() == Dtype::Pred, "the condition {self} is not boolean");
        require!(builder, a.dtype() == b.dtype(), "{a} and {b} differ in type");
        let dims = broadcast_dims(a.dims(), b.dims()).and_then(|d| broadcast_dims(&d, self.dims()));
        let Some(dims) = dims else {
            return builder.fail(format!("the shapes {self}, {a} and {b} do not broadcast"));
        };
        let operands = [self, a, b].map(|operand| operand.broadcast_to(&dims));
        builder.add(Operation::Select, Shape::Array(a.dtype(), dims), &operands)
    }

    /// NaN stays NaN. Where `low` exceeds `high`, the result is `high`.
    pub fn clamp(self, low: impl Operand<'b>, high: impl Operand<'b>) -> Tensor<'b> {
        self.max(low).min(high)
    }

    /// If this was built as `base + other`, that other term.
    pub fn added_to(self, base: Tensor<'b>) -> Option<Tensor<'b>> {
        let sum = self.builder.get(self.id);
        match (&sum.op, &sum.operands[..]) {
            (Operation::Binary(Binary::Add), &[own, other] | &[other, own]) if own == base.id => {
                Some(self.builder.tensor(other))
            }
            _ => None,
        }
    }

    pub fn square(self) -> Tensor<'b> {
        self * self
    }

    pub fn is_nan(self) -> Tensor<'b> {
        self.ne(self)
    }

    /// The complex conjugate; a real tensor is its own.
    pub fn conj(self) -> Tensor<'b> {
        if self.dtype().is_complex() { self.real().complex(-self.imag()) } else { self }
    }

    /// See [`Scalar::cast`].
    pub fn convert(self, dtype: Dtype) -> Tensor<'b> {
        if dtype == self.dtype() {
            return self;
        }
        if dtype == Dtype::Pred {
            return self.ne(0);
        }
        if self.dtype().is_complex() && !dtype.is_complex() {
            return self.real().convert(dtype);
        }
        match &self.builder.get(self.id).op {
            Operation::Constant(value) if self.rank() == 0 => {
                self.builder.constant(Literal::scalar(dtype, value.get(0)))
            }
            _ => self.builder.add(Operation::Convert, Shape::array(dtype, self.dims()), &[self]),
        }
    }

    /// Runs `compute` in `f32` if this is a 16-bit float, and rounds its result back once.
    pub fn widened(self, compute: impl FnOnce(Tensor<'b>) -> Tensor<'b>) -> Tensor<'b> {
        compute(self.convert(self.dtype().widened())).convert(self.dtype())
    }

    /// Reinterprets the bits. A narrower type adds a last axis, and a wider one consumes it.
    pub fn bitcast(self, dtype: Dtype) -> Tensor<'b> {
        if dtype == self.dtype() {
            return self;
        }
        let plain = |each: Dtype| each.is_integer() || each.is_float();
        require!(
            self.builder,
            plain(dtype) && plain(self.dtype()),
            "can't bitcast {self} to {dtype}"
        );
        let (from, to) = (i64::from(self.dtype().bits()), i64::from(dtype.bits()));
        let mut dims = self.dims().to_vec();
        if from > to {
            dims.push(from / to);
        } else if from < to {
            let parts = to / from;
            let last = dims.pop();
            require!(
                self.builder,
                last == Some(parts),
                "{self} needs a last axis of {parts} to become {dtype}"
            );
        }
        self.builder.add(Operation::Bitcast, Shape::Array(dtype, dims), &[self])
    }

    /// Rounds to a float format with fewer bits, and keeps the type.
    pub fn reduce_precision(self, exponent_bits: i32, mantissa_bits: i32) -> Tensor<'b> {
        require!(
            self.builder,
            self.dtype().is_float() && exponent_bits >= 1 && mantissa_bits >= 0,
            "can't round {self} to {exponent_bits} exponent and {mantissa_bits} mantissa bits"
        );
        self.derive(Operation::ReducePrecision(exponent_bits, mantissa_bits), self.dims().to_vec())
    }

    /// Tells the evaluator that these integers lie in `low..=high`. Nothing checks it.
    pub fn known_within(self, low: i64, high: i64) -> Tensor<'b> {
        require!(self.builder, self.dtype().is_integer(), "{self} is not an integer");
        self.derive(Operation::Within(low.into(), high.into()), self.dims().to_vec())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Tensor<'b> {
            type Output = Tensor<'b>;

            fn $method(self, other: T) -> Tensor<'b> {
                self.binary(Binary::$op, other)
            }
        }

        operators!(number f64, $trait $method $op);
        operators!(number i64, $trait $method $op);
    )*};
    (number $number:ty, $trait:ident $method:ident $op:ident) => {
        impl<'b> ops::$trait<Tensor<'b>> for $number {
            type Output = Tensor<'b>;

            fn $method(self, other: Tensor<'b>) -> Tensor<'b> {
                other.scalar_like(self).binary(Binary::$op, other)
            }
        }
    };
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl<'b> ops::Neg for Tensor<'b> {
    type Output = Tensor<'b>;

    fn neg(self) -> Tensor<'b> {
        self.unary(Unary::Negate)
    }
}

impl<'b> ops::Not for Tensor<'b> {
    type Output = Tensor<'b>;

    fn not(self) -> Tensor<'b> {
        self.unary(Unary::Not)
    }
}

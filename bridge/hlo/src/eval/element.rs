//! What is known of one element, and arithmetic on that.

use std::cmp::Ordering;

use crate::{Binary, Direction, Dtype, Literal, Scalar, Unary};

/// What is known at compile time about one element of a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    Exact(Scalar),
    /// An integer in this inclusive range, which is narrower than its type's.
    Between(i128, i128),
    Unknown,
}

use Element::{Between, Exact, Unknown};

fn limits(dtype: Dtype) -> (i128, i128) {
    (dtype.min_finite().to_i128(), dtype.max_finite().to_i128())
}

impl Element {
    pub fn exact(self) -> Option<Scalar> {
        if let Exact(value) = self { Some(value) } else { None }
    }

    /// The inclusive range of an integer or boolean of this type.
    pub fn range(self, dtype: Dtype) -> (i128, i128) {
        match self {
            Exact(value) => (value.to_i128(), value.to_i128()),
            Between(low, high) => (low, high),
            Unknown => limits(dtype),
        }
    }

    /// The greatest value of a size or count. A bound that is only a little below the type's own
    /// limit, as that of `n - 1` is, says nothing about the program, and counts as none.
    pub fn upper_bound(self, dtype: Dtype) -> Option<i64> {
        let high = self.range(dtype).1;
        (self.exact().is_some() || high < 1 << 28).then(|| Scalar::Int(high).to_i64())
    }

    /// A range that leaves the type may wrap, so it tells nothing.
    pub(super) fn between(low: i128, high: i128, dtype: Dtype) -> Element {
        let (least, most) = limits(dtype);
        if low < least || high > most || (low, high) == (least, most) || low > high {
            Unknown
        } else if low == high {
            Exact(Scalar::Int(low).cast(dtype))
        } else {
            Between(low, high)
        }
    }

    /// What holds of a value that is one or the other.
    pub(super) fn either(self, other: Element, dtype: Dtype) -> Element {
        if !dtype.is_integer() {
            let bits = |value| Literal::scalar(dtype, value);
            let same = self.exact().zip(other.exact()).is_some_and(|(a, b)| bits(a) == bits(b));
            return if same { self } else { Unknown };
        }
        let (a, b) = (self.range(dtype), other.range(dtype));
        Element::between(a.0.min(b.0), a.1.max(b.1), dtype)
    }

    pub(super) fn convert(self, from: Dtype, to: Dtype) -> Element {
        match self {
            Exact(value) => Exact(value.cast(to)),
            _ if to.is_integer() && (from.is_integer() || from == Dtype::Pred) => {
                let (low, high) = self.range(from);
                Element::between(low, high, to)
            }
            _ => Unknown,
        }
    }

    pub(super) fn unary(self, op: Unary, dtype: Dtype, result: Dtype) -> Element {
        match (self, op) {
            (Exact(value), _) => {
                exact_unary(op, value, dtype).map_or(Unknown, |v| Exact(v.cast(result)))
            }
            (Between(low, high), Unary::Negate) => Element::between(-high, -low, dtype),
            (Between(low, high), Unary::Abs) => {
                Element::between(low.max(-high).max(0), high.max(-low), dtype)
            }
            (Between(low, high), Unary::Sign) => {
                Element::between(low.signum(), high.signum(), dtype)
            }
            _ => Unknown,
        }
    }

    pub(super) fn binary(self, op: Binary, other: Element, dtype: Dtype, result: Dtype) -> Element {
        if let (Exact(a), Exact(b)) = (self, other) {
            return exact_binary(op, a, b, dtype)
                .map_or(Unknown, |value| Exact(value.cast(result)));
        }
        if !dtype.is_integer() && dtype != Dtype::Pred {
            return Unknown;
        }
        let ((a, b), (c, d)) = (self.range(dtype), other.range(dtype));
        let corners = |f: fn(i128, i128) -> i128| {
            let [p, q, r, s] = [f(a, c), f(a, d), f(b, c), f(b, d)];
            (p.min(q).min(r).min(s), p.max(q).max(r).max(s))
        };
        let (low, high) = match op {
            Binary::Add => (a + c, b + d),
            Binary::Subtract => (a - d, b - c),
            Binary::Multiply => corners(i128::saturating_mul),
            Binary::Divide if c > 0 || d < 0 => corners(|x, y| x / y),
            Binary::Remainder if c > 0 => (a.max(1 - d).min(0), b.min(d - 1).max(0)),
            Binary::Maximum => (a.max(c), b.max(d)),
            Binary::Minimum => (a.min(c), b.min(d)),
            Binary::And if dtype == Dtype::Pred => (a & c, b & d),
            Binary::Or if dtype == Dtype::Pred => (a | c, b | d),
            _ => return Unknown,
        };
        Element::between(low, high, dtype)
    }

    pub(super) fn compare(
        self,
        direction: Direction,
        total: bool,
        other: Element,
        dtype: Dtype,
    ) -> Element {
        let holds = |order: Option<Ordering>| match direction {
            Direction::Eq => order == Some(Ordering::Equal),
            Direction::Ne => order != Some(Ordering::Equal),
            Direction::Lt => order.is_some_and(Ordering::is_lt),
            Direction::Le => order.is_some_and(Ordering::is_le),
            Direction::Gt => order.is_some_and(Ordering::is_gt),
            Direction::Ge => order.is_some_and(Ordering::is_ge),
        };
        let answer = match (self, other) {
            // The sign of a computed NaN differs between machines.
            (Exact(Scalar::Float(a)), Exact(Scalar::Float(b))) if total => {
                (!a.is_nan() && !b.is_nan()).then(|| holds(Some(a.total_cmp(&b))))
            }
            (Exact(a), Exact(b)) => Some(holds(a.partial_cmp(&b))),
            _ if dtype.is_integer() => {
                let ((a, b), (c, d)) = (self.range(dtype), other.range(dtype));
                let orders = [
                    (Ordering::Less, a < d),
                    (Ordering::Equal, a <= d && c <= b),
                    (Ordering::Greater, b > c),
                ];
                let mut answers =
                    orders.iter().filter(|order| order.1).map(|order| holds(Some(order.0)));
                answers.next().filter(|&first| answers.all(|answer| answer == first))
            }
            _ => None,
        };
        answer.map_or(Unknown, |answer| Exact(answer.into()))
    }
}

fn exact_unary(op: Unary, value: Scalar, dtype: Dtype) -> Option<Scalar> {
    use Unary::*;
    Some(match value {
        Scalar::Bool(x) => Scalar::Bool(!x),
        Scalar::Int(x) => {
            let bits = value.cast(dtype.unsigned()).to_i128();
            Scalar::Int(match op {
                Abs => x.abs(),
                Negate => -x,
                Sign => x.signum(),
                Not => !x,
                PopulationCount => bits.count_ones().into(),
                LeadingZeros => (bits.leading_zeros() - (128 - dtype.bits())).into(),
                _ => return None,
            })
        }
        Scalar::Float(x) => Scalar::Float(match op {
            IsFinite => return Some(x.is_finite().into()),
            Abs => x.abs(),
            Negate => -x,
            Sign if x == 0.0 => x,
            Sign => x.signum(),
            Floor => x.floor(),
            Ceil => x.ceil(),
            RoundEven => x.round_ties_even(),
            RoundAway => x.round(),
            // libm gives the same bits on every machine, which keeps the HLO deterministic.
            Exp => libm::exp(x),
            Expm1 => libm::expm1(x),
            Log => libm::log(x),
            Log1p => libm::log1p(x),
            Logistic => 1.0 / (1.0 + libm::exp(-x)),
            Sqrt => x.sqrt(),
            Cbrt => libm::cbrt(x),
            Rsqrt => 1.0 / x.sqrt(),
            Sin => libm::sin(x),
            Cos => libm::cos(x),
            Tan => libm::tan(x),
            Tanh => libm::tanh(x),
            Erf => libm::erf(x),
            Real => x,
            Imag => 0.0,
            Not | PopulationCount | LeadingZeros => return None,
        }),
        Scalar::Complex(real, imaginary) => match op {
            Real => real.into(),
            Imag => imaginary.into(),
            _ => return None,
        },
    })
}

fn exact_binary(op: Binary, a: Scalar, b: Scalar, dtype: Dtype) -> Option<Scalar> {
    use Binary::*;
    if dtype.is_complex() {
        return None;
    }
    if let (Scalar::Float(x), Scalar::Float(y)) = (a, b) {
        return Some(Scalar::Float(match op {
            Complex => return Some(Scalar::Complex(x, y)),
            Add => x + y,
            Subtract => x - y,
            Multiply => x * y,
            Divide => x / y,
            Remainder => x % y,
            Maximum | Minimum if x.is_nan() || y.is_nan() => f64::NAN,
            Maximum => x.max(y),
            Minimum => x.min(y),
            Power => libm::pow(x, y),
            Atan2 => libm::atan2(x, y),
            _ => return None,
        }));
    }
    let (x, y) = (a.to_i128(), b.to_i128());
    let shift = b.cast(dtype.unsigned()).to_i128().min(dtype.bits().into());
    Some(Scalar::Int(match op {
        Add => x + y,
        Subtract => x - y,
        Multiply => x.wrapping_mul(y),
        Divide => x.checked_div(y).unwrap_or(-1),
        Remainder => x.checked_rem(y).unwrap_or(x),
        Maximum => x.max(y),
        Minimum => x.min(y),
        // Backends look at only the low bits of an exponent.
        Power => x.wrapping_pow(u32::try_from(y).ok().filter(|&y| y < 64)?),
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        ShiftLeft => x << shift,
        ShiftRightLogical => a.cast(dtype.unsigned()).to_i128() >> shift,
        ShiftRightArithmetic => a.cast(dtype.signed()).to_i128() >> shift,
        Atan2 | Complex => return None,
    }))
}

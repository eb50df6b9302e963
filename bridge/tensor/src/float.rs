//! Binary floating-point formats, for the limits of each and the values of the narrow ones.

/// What a format gives up for its infinities and NaNs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Specials {
    /// Its greatest exponent.
    Ieee,
    /// Its greatest magnitude, which is NaN. It has no infinity, nor have those below.
    OneNan,
    NanForMinusZero,
    Finite,
}

#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub exponent: u32,
    pub mantissa: u32,
    pub bias: i32,
    pub specials: Specials,
}

impl Format {
    fn sign(self) -> u64 {
        1 << (self.exponent + self.mantissa)
    }

    /// The bits of the greatest finite value.
    pub fn greatest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign() - 1 - (1 << self.mantissa),
            Specials::OneNan => self.sign() - 2,
            _ => self.sign() - 1,
        }
    }

    pub fn decode(self, bits: u64) -> f64 {
        let (negative, magnitude) = (bits & self.sign() != 0, bits & (self.sign() - 1));
        let (exponent, unit) = ((magnitude >> self.mantissa) as i32, 1 << self.mantissa);
        let significand = (magnitude % unit) as f64 / unit as f64 + f64::from(exponent.min(1));
        let value = match self.specials {
            Specials::Ieee if magnitude == self.greatest() + 1 => f64::INFINITY,
            Specials::NanForMinusZero if negative && magnitude == 0 => f64::NAN,
            _ if magnitude > self.greatest() => f64::NAN,
            _ => significand * 2f64.powi(exponent.max(1) - self.bias),
        };
        if negative { -value } else { value }
    }

    /// The nearest value, with ties to even. What is too large becomes infinity, or failing that
    /// NaN, or failing that the greatest value.
    pub fn encode(self, value: f64) -> u64 {
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(1 - self.bias, 1 << 8);
        let steps = (value.abs() * 2f64.powi(self.mantissa as i32 - exponent)).round_ties_even();
        let below = ((exponent + self.bias - 1) as u64) << self.mantissa;
        let magnitude = below.saturating_add(steps as u64).min(self.greatest() + 1);
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        match self.specials {
            Specials::NanForMinusZero if magnitude > self.greatest() => self.sign(),
            Specials::NanForMinusZero if magnitude == 0 => 0,
            Specials::Finite if value.is_nan() => self.sign(),
            Specials::Finite => sign | magnitude.min(self.greatest()),
            Specials::Ieee if value.is_nan() => sign | magnitude | 1 << (self.mantissa - 1),
            _ => sign | magnitude,
        }
    }
}

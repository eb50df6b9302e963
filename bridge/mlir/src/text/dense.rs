//! Constant tensors: `dense<[[1, 2], [3, 4]]>`, one repeated `dense<0.5>`, or `dense<"0x...">`.

use bytes::Bytes;
use tpubridge_diagnostic::{Result, ensure};
use tpubridge_tensor::{Dtype, Literal, Scalar};

use super::Parser;
use crate::{Attribute, Type, elements};

impl Parser<'_> {
    /// What follows `dense`. The elements are read last, once their type is known.
    pub(super) fn dense(&mut self) -> Result<Attribute> {
        self.expect("<")?;
        let start = self.position;
        self.skip_to_close()?;
        self.expect(":")?;
        let Type::Tensor(ty) = self.ty()? else {
            return Ok(Attribute::unread("dense"));
        };
        let (count, dims) = (ty.element_count()?, ty.dims.as_deref().unwrap_or_default());
        let end = std::mem::replace(&mut self.position, start);
        let value = match (&ty.element, self.forms.stored_as(&ty.element)) {
            (&Type::Number(dtype), _) | (_, Some(dtype)) => {
                Attribute::Dense(ty.clone(), self.numbers(dtype, dims, count)?.into())
            }
            (Type::Named(name, _), _) if name.starts_with('!') => {
                let mut strings = Vec::new();
                self.elements(dims, &mut |parser| parser.string().map(|each| strings.push(each)))?;
                strings.truncate(count);
                Attribute::Strings(ty.clone(), strings.into())
            }
            _ => {
                self.position = end;
                return Ok(Attribute::unread("dense"));
            }
        };
        self.expect(">")?;
        self.position = end;
        Ok(value)
    }

    /// Every element, or the one that repeats.
    fn numbers(&mut self, dtype: Dtype, dims: &[i64], count: usize) -> Result<Literal> {
        if self.peek() == Some(b'"') {
            return elements::vector(dtype, count, self.hexadecimal()?);
        }
        let mut values = Vec::new();
        self.elements(dims, &mut |parser| parser.element(dtype).map(|value| values.push(value)))?;
        values.truncate(count);
        Ok(Literal::vector(dtype, values))
    }

    pub(super) fn hexadecimal(&mut self) -> Result<Bytes> {
        let digits = self.unescaped()?;
        let bytes = digits.strip_prefix(b"0x").and_then(|digits| hex::decode(digits).ok());
        bytes.map(Bytes::from).ok_or_else(|| self.expected("hexadecimal digits after `0x`"))
    }

    /// Calls `element` at each element of nested lists, which must be of the shape `dims`.
    fn elements(
        &mut self,
        dims: &[i64],
        element: &mut dyn FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        match self.peek() {
            Some(b'[') => self.lists(dims, element),
            Some(b'>') if dims.contains(&0) => Ok(()),
            _ => element(self),
        }
    }

    fn lists(
        &mut self,
        dims: &[i64],
        element: &mut dyn FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let Some((&size, inner)) = dims.split_first() else { return element(self) };
        self.expect("[")?;
        let found =
            self.nested(|parser| parser.until("]", |parser| parser.lists(inner, element)))?.len();
        ensure!(
            found as i64 == size,
            BadFile,
            "this list has {found} items, but its type says {size}"
        );
        Ok(())
    }

    pub(super) fn element(&mut self, dtype: Dtype) -> Result<Scalar> {
        if dtype.is_complex() {
            self.expect("(")?;
            let real = self.element(dtype.real())?.to_f64();
            self.expect(",")?;
            let imaginary = self.element(dtype.real())?.to_f64();
            return self.expect(")").map(|()| Scalar::Complex(real, imaginary));
        }
        let text = self.number_text();
        number(text, dtype).ok_or_else(|| self.expected(&format!("an element of type {dtype}")))
    }
}

fn number(text: &str, dtype: Dtype) -> Option<Scalar> {
    let (negative, size) = text.strip_prefix('-').map_or((false, text), |size| (true, size));
    let bits = size.strip_prefix("0x").map(|digits| u64::from_str_radix(digits, 16));
    if dtype.is_float() {
        let Some(bits) = bits else { return text.parse().ok().map(Scalar::Float) };
        let bytes = bits.ok().filter(|_| !negative)?.to_le_bytes();
        let (own, spare) = bytes.split_at(dtype.bytes());
        spare.iter().all(|&byte| byte == 0).then_some(())?;
        return Some(Literal::from_bytes(dtype, &[], own.to_vec())?.get(0));
    }
    let size = match size {
        "true" | "false" if dtype == Dtype::Pred => (size == "true").into(),
        _ => i128::from(bits.unwrap_or_else(|| size.parse()).ok()?),
    };
    // MLIR's integers have no sign, so an `i8` can be written as -128 to 255.
    let width = if dtype == Dtype::Pred { 1 } else { dtype.bits() };
    let fits =
        if negative { size <= 1 << (width - 1) && !dtype.is_unsigned() } else { size < 1 << width };
    fits.then(|| Scalar::Int(if negative { -size } else { size }).cast(dtype))
}

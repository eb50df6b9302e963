//! Types: `tensor<2x?xf32>`, `!dialect.name<tensor<3xf32>>`, `(A, B) -> C`.

use tpubridge_diagnostic::{Result, ensure};
use tpubridge_tensor::Dtype;

use super::Parser;
use crate::{Attribute, MAX_RANK, TensorType, Type};

impl Parser<'_> {
    pub fn ty(&mut self) -> Result<Type> {
        self.nested(|parser| match parser.peek() {
            Some(b'!') => parser.dialect_type(),
            Some(b'(') => {
                parser.function_type().map(|(from, to)| Type::Function(from.into(), to.into()))
            }
            _ => parser.builtin_type(),
        })
    }

    /// `(inputs) -> results`
    pub fn function_type(&mut self) -> Result<(Vec<Type>, Vec<Type>)> {
        self.expect("(")?;
        let inputs = self.until(")", Self::ty)?;
        self.expect("->")?;
        Ok((inputs, if self.eat("(") { self.until(")", Self::ty)? } else { vec![self.ty()?] }))
    }

    pub(super) fn number_type(&mut self) -> Result<Option<Dtype>> {
        Ok(if let Type::Number(dtype) = self.ty()? { Some(dtype) } else { None })
    }

    fn builtin_type(&mut self) -> Result<Type> {
        let name = self.word();
        if !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(self.expected("a type"));
        }
        if !self.eat("<") {
            return Ok(Type::from_name(name));
        }
        let ty = match name {
            "tensor" => {
                let (dims, element) = (self.shape()?, self.ty()?);
                let encoding = if self.eat(",") { Some(self.attribute()?) } else { None };
                Type::Tensor(TensorType { dims, element, encoding }.into())
            }
            "complex" => self
                .number_type()?
                .and_then(Dtype::complex)
                .map_or(Type::from_name(name), Type::Number),
            "tuple" => return Ok(Type::Named(name.into(), self.until(">", Self::ty)?.into())),
            _ => return self.skip_to_close().map(|_| Type::Named(name.into(), [].into())),
        };
        self.expect(">").map(|()| ty)
    }

    /// Sizes, each with the `x` after it if there is one: `2x?x`, `*x`, or in an attribute `2x3`.
    pub fn shape(&mut self) -> Result<Option<Vec<i64>>> {
        if self.eat("*") {
            self.eat("x");
            return Ok(None);
        }
        let mut dims = Vec::new();
        while let Some(b'?' | b'0'..=b'9') = self.peek() {
            dims.push(match self.eat("?") {
                true => -1,
                false => {
                    let digits = self.take_ascii(|byte| byte.is_ascii_digit());
                    digits.parse().map_err(|_| self.expected("a size that fits 63 bits"))?
                }
            });
            ensure!(
                dims.len() <= MAX_RANK,
                LimitExceeded,
                "the rank is past the limit of {MAX_RANK}"
            );
            if !self.eat("x") {
                break;
            }
        }
        Ok(Some(dims))
    }

    fn dialect_type(&mut self) -> Result<Type> {
        let name = self.prefixed_name()?;
        if let Some(alias) = self.alias(name)? {
            return if let Attribute::Type(ty) = alias {
                Ok(ty)
            } else {
                Err(self.expected("a type"))
            };
        }
        let known = self.forms.ty(self, name)?;
        if known.is_none() && self.eat("<") {
            self.skip_to_close()?;
        }
        Ok(known.unwrap_or_else(|| Type::Named(name.into(), [].into())))
    }
}

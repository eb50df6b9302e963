//! Types: `tensor<2x?xf32>`, `!tf_type.resource<tensor<3xf32>>`, `(A, B) -> C`.

use std::rc::Rc;

use tpubridge_diagnostic::{Result, ensure};

use super::Parser;
use crate::read::mlir::syntax::{Attribute, Type};
use crate::{DataType, PartialShape};

/// TensorFlow's own limit.
const MAX_RANK: usize = 254;

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<Type> {
        self.nested(|parser| match parser.peek() {
            Some(b'!') => parser.dialect_type(),
            Some(b'(') => parser.result_types_of_function().map(|_| Type::default()),
            _ => parser.builtin_type(),
        })
    }

    /// Reads `(inputs) -> results`. Operands have the types of their values, so inputs are dropped.
    pub(super) fn result_types_of_function(&mut self) -> Result<Vec<Type>> {
        self.expect("(")?;
        self.until(")", Self::ty)?;
        self.expect("->")?;
        if self.eat("(") { self.until(")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    fn builtin_type(&mut self) -> Result<Type> {
        let name = self.word();
        if !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(self.expected("a type"));
        }
        if !self.eat("<") {
            return Ok(scalar(element_type(name)));
        }
        match name {
            "tensor" => {
                let shape = self.shape()?;
                let element = self.ty()?;
                if self.eat(",") {
                    self.attribute()?;
                }
                self.expect(">").map(|()| Type { shape, ..element })
            }
            "complex" => {
                let dtype = match self.ty()?.dtype {
                    DataType::DtFloat => DataType::DtComplex64,
                    DataType::DtDouble => DataType::DtComplex128,
                    _ => DataType::DtInvalid,
                };
                self.expect(">").map(|()| scalar(dtype))
            }
            _ => self.skip_to_close().map(|_| Type::default()),
        }
    }

    /// Sizes, each with the `x` after it if there is one: `2x?x`, `*x`, or in an attribute `2x3`.
    pub(super) fn shape(&mut self) -> Result<PartialShape> {
        if self.eat("*") {
            self.eat("x");
            return Ok(PartialShape(None));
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
        Ok(PartialShape(Some(dims)))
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
        let own = name.strip_prefix("!tf_type.").or(name.strip_prefix("!tf."));
        // A reference, such as `f32ref`, is told by its op and not by its type.
        let mut ty = scalar(
            own.map_or(DataType::DtInvalid, |own| element_type(own.trim_end_matches("ref"))),
        );
        if self.eat("<") {
            match own {
                Some(_) => ty.held = self.until(">", Self::ty)?.into_iter().next().map(Rc::new),
                None => _ = self.skip_to_close()?,
            }
        }
        Ok(ty)
    }
}

fn scalar(dtype: DataType) -> Type {
    Type { dtype, shape: PartialShape(Some(Vec::new())), held: None }
}

/// From MLIR's name, or from TensorFlow's own, which its dialect uses: `string`, `qint8`.
fn element_type(name: &str) -> DataType {
    let own = match name {
        "i1" => "bool".to_owned(),
        "f16" => "half".to_owned(),
        "bf16" => "bfloat16".to_owned(),
        "f32" => "float".to_owned(),
        "f64" => "double".to_owned(),
        "index" => "int64".to_owned(),
        _ => match name.trim_end_matches(|last: char| last.is_ascii_digit()) {
            "i" | "si" | "ui" => name.trim_start_matches('s').replace('i', "int"),
            _ => name.replace("f8E", "float8_e"),
        },
    };
    DataType::from_str_name(&format!("DT_{}", own.to_uppercase())).unwrap_or_default()
}

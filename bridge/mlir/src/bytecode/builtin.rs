//! The attributes, types and locations of the builtin dialect, and the parts that others reuse.

use std::sync::Arc;

use tpubridge_diagnostic::{Result, ensure};
use tpubridge_tensor::{Dtype, Literal};

use super::Decoder;
use crate::location::Part;
use crate::{Attribute, Dictionary, MAX_ATTRIBUTES, MAX_RANK, TensorType, Type};

/// The types with the codes from 21 on.
const LATER_TYPES: [&str; 13] = [
    "tf32",
    "f8E5M2",
    "f8E4M3",
    "f8E4M3FN",
    "f8E5M2FNUZ",
    "f8E4M3FNUZ",
    "f8E4M3B11FNUZ",
    "f8E3M4",
    "f4E2M1FN",
    "f6E2M3FN",
    "f6E3M2FN",
    "f8E8M0FNU",
    "token",
];

impl Decoder<'_> {
    pub(super) fn builtin_attribute(&mut self) -> Result<Attribute> {
        Ok(match self.unsigned()? {
            0 => Attribute::List(self.list(Self::attribute)?.into()),
            1 => self.dictionary()?,
            2 => Attribute::String(self.string()?),
            3 => (Attribute::String(self.string()?), self.ty()?).0,
            4 => {
                let name = self.name()?;
                self.module.referenced.push(name.clone());
                Attribute::Symbol(name)
            }
            // As in text, `@module::@name` is its last name.
            5 => {
                let root = Attribute::Symbol(self.name()?);
                self.list(Self::attribute)?.pop().unwrap_or(root)
            }
            6 => Attribute::Type(self.ty()?),
            7 => Attribute::Bool(true),
            8 | 9 => self.typed_number()?,
            16 => match (self.ty()?, self.input.item(&self.tables.resources, "resource")?) {
                (Type::Tensor(ty), Some(blob)) => {
                    self.entries.charge(0, blob.len() / 8)?;
                    Attribute::from_bytes(ty, blob.clone())?
                }
                _ => Attribute::unread("dense_resource"),
            },
            17 => {
                let (element, count) = (self.ty()?, self.input.count()?);
                Attribute::from_bytes(
                    TensorType::new(Some(vec![count as i64]), element),
                    self.blob()?,
                )?
            }
            18 => self.dense()?,
            19 => self.strings()?,
            10..=15 | 22 => self.unread("loc"),
            20 => self.unread("sparse"),
            21 | 23..=25 => self.unread("builtin"),
            code => return Err(self.unknown("builtin attribute", code)),
        })
    }

    pub(super) fn builtin_type(&mut self) -> Result<Type> {
        Ok(match self.unsigned()? {
            0 => {
                let packed = self.unsigned()?;
                Type::from_name(&format!(
                    "{}i{}",
                    if packed & 3 == 2 { "u" } else { "" },
                    packed >> 2
                ))
            }
            1 => Type::from_name("index"),
            2 => self.function_type()?,
            code @ 3..=8 => {
                Type::from_name(["bf16", "f16", "f32", "f64", "f80", "f128"][code as usize - 3])
            }
            9 => self.complex_type()?,
            12 => Type::from_name("none"),
            13 => self.ranked_tensor(false)?,
            14 => self.ranked_tensor(true)?,
            15 => self.tuple_type()?,
            18 => Type::Tensor(TensorType::new(None, self.ty()?)),
            code @ (10 | 11 | 16 | 17 | 19 | 20) => {
                self.skip();
                Type::from_name(if code < 19 { "memref" } else { "vector" })
            }
            code @ 21..=33 => Type::from_name(LATER_TYPES[code as usize - 21]),
            code => return Err(self.unknown("builtin type", code)),
        })
    }

    /// A location has the index of its attribute. They only name each other, so none nests.
    pub(super) fn locations(&mut self) -> Result<()> {
        for entry in &self.tables.attributes {
            let is_builtin = !entry.is_text && &*self.tables.dialects[entry.dialect] == "builtin";
            let parts =
                if is_builtin { self.within(entry.content, Self::location)? } else { Vec::new() };
            self.module.locations.0.push(parts);
        }
        Ok(())
    }

    fn location(&mut self) -> Result<Vec<Part>> {
        let other = |decoder: &mut Self| decoder.location_index().map(Part::Other);
        let parts = match self.unsigned()? {
            10 => vec![other(self)?, other(self)?],
            11 => vec![Part::Line(self.name()?, self.unsigned()? as u32)],
            12 | 13 => self.list(other)?,
            14 => vec![Part::Name(self.name()?), other(self)?],
            22 => {
                let (file, range) = (self.name()?, self.list(Self::unsigned)?);
                vec![Part::Line(file, range.first().map_or(0, |&line| line as u32))]
            }
            _ => Vec::new(),
        };
        self.skip();
        Ok(parts)
    }

    pub(super) fn location_index(&mut self) -> Result<usize> {
        self.input.index(self.tables.attributes.len(), "location")
    }

    /// Passes the rest of an attribute.
    pub fn unread(&mut self, name: &str) -> Attribute {
        self.skip();
        Attribute::unread(name)
    }

    pub fn dictionary(&mut self) -> Result<Attribute> {
        let entries = self.list(|decoder| Ok((decoder.name()?, decoder.attribute()?)))?;
        ensure!(
            entries.len() <= MAX_ATTRIBUTES,
            LimitExceeded,
            "a dictionary is past the limit of {MAX_ATTRIBUTES} attributes"
        );
        Ok(Attribute::Dictionary(Dictionary(entries).into()))
    }

    /// A type, then a number of that type.
    pub fn typed_number(&mut self) -> Result<Attribute> {
        match self.ty()? {
            Type::Number(dtype) if !dtype.is_complex() => self.number(dtype),
            _ => Ok(self.unread("number")),
        }
    }

    /// The bits of an integer or a float.
    pub fn number(&mut self, dtype: Dtype) -> Result<Attribute> {
        let bits = if dtype.bytes() == 1 { self.byte()?.into() } else { self.signed()? };
        let bytes = bits.to_le_bytes().into_iter().take(dtype.bytes()).collect::<Vec<u8>>();
        let value = Literal::from_bytes(dtype, &[], bytes)
            .ok_or_else(|| self.damaged("a number is too wide"))?;
        Ok(Attribute::number(value.get(0), dtype))
    }

    /// A tensor's type, then its bytes.
    pub fn dense(&mut self) -> Result<Attribute> {
        let Type::Tensor(ty) = self.ty()? else { return Ok(self.unread("dense")) };
        Attribute::from_bytes(ty, self.blob()?)
    }

    fn strings(&mut self) -> Result<Attribute> {
        let Type::Tensor(ty) = self.ty()? else { return Ok(self.unread("dense")) };
        let (count, is_splat) = (ty.element_count()?, self.unsigned()? != 0);
        let listed = self.input.fitting(if is_splat { 1 } else { count as u64 })?;
        let mut strings: Vec<_> = (0..listed).map(|_| self.string()).collect::<Result<_>>()?;
        strings.truncate(count);
        Ok(Attribute::Strings(ty, strings.into()))
    }

    fn types(&mut self) -> Result<Arc<[Type]>> {
        self.list(Self::ty).map(Arc::from)
    }

    pub fn function_type(&mut self) -> Result<Type> {
        Ok(Type::Function(self.types()?, self.types()?))
    }

    pub fn tuple_type(&mut self) -> Result<Type> {
        Ok(Type::Named("tuple".into(), self.types()?))
    }

    pub fn complex_type(&mut self) -> Result<Type> {
        let complex = if let Type::Number(part) = self.ty()? { part.complex() } else { None };
        Ok(complex.map_or(Type::from_name("complex"), Type::Number))
    }

    pub fn ranked_tensor(&mut self, has_encoding: bool) -> Result<Type> {
        let encoding = has_encoding.then(|| self.attribute()).transpose()?;
        let dims = self.sizes()?;
        Ok(Type::Tensor(TensorType { dims: Some(dims), element: self.ty()?, encoding }.into()))
    }

    /// A size for each axis. An open one becomes -1.
    pub fn sizes(&mut self) -> Result<Vec<i64>> {
        let sizes = self.list(|decoder| match decoder.signed()? {
            i64::MIN => Ok(-1),
            size @ 0.. => Ok(size),
            size => Err(decoder.damaged(format_args!("an axis has the size {size}"))),
        })?;
        ensure!(sizes.len() <= MAX_RANK, LimitExceeded, "the rank is past the limit of {MAX_RANK}");
        Ok(sizes)
    }
}

//! Attributes and their dictionaries.

use tpubridge_diagnostic::{Result, ensure};
use tpubridge_tensor::{Dtype, Literal};

use super::Parser;
use crate::{Attribute, Dictionary, MAX_ATTRIBUTES, Name, TensorType, Type};

impl<'a> Parser<'a> {
    /// Adds the entries of a `{...}` to `dictionary`, if one is next.
    pub fn optional_dictionary(&mut self, dictionary: &mut Dictionary) -> Result<()> {
        if !self.eat("{") {
            return Ok(());
        }
        dictionary.0.extend(self.until("}", |parser| {
            let name = parser.name("an attribute's name")?;
            Ok((name, if parser.eat("=") { parser.attribute()? } else { Attribute::Bool(true) }))
        })?);
        ensure!(
            dictionary.0.len() <= MAX_ATTRIBUTES,
            LimitExceeded,
            "this is past the limit of {MAX_ATTRIBUTES} attributes"
        );
        Ok(())
    }

    pub fn dictionary(&mut self) -> Result<Dictionary> {
        let mut dictionary = Dictionary::default();
        self.optional_dictionary(&mut dictionary).map(|()| dictionary)
    }

    pub fn attribute(&mut self) -> Result<Attribute> {
        self.nested(|parser| match parser.peek() {
            Some(b'"') => {
                let string = parser.string()?;
                parser.optional_type().map(|()| Attribute::String(string))
            }
            Some(b'[') => {
                parser.position += 1;
                parser.until("]", Self::attribute).map(|items| Attribute::List(items.into()))
            }
            Some(b'{') => Ok(Attribute::Dictionary(parser.dictionary()?.into())),
            Some(b'@') => parser.symbol_use().map(Attribute::Symbol),
            Some(b'#') => parser.dialect_attribute(),
            Some(b'-' | b'0'..=b'9') => parser.number(),
            Some(b'!' | b'(') => parser.ty().map(Attribute::Type),
            _ => parser.builtin_attribute(),
        })
    }

    fn optional_type(&mut self) -> Result<()> {
        if self.eat(":") { self.ty().map(drop) } else { Ok(()) }
    }

    pub fn symbol(&mut self) -> Result<Name> {
        self.expect("@")?;
        self.name("a symbol")
    }

    /// `@name` or `@module::@name`.
    pub fn symbol_use(&mut self) -> Result<Name> {
        let mut name = self.symbol()?;
        while self.eat("::") {
            name = self.symbol()?;
        }
        self.module.referenced.push(name.clone());
        Ok(name)
    }

    /// `1`, `1 : i32`, `0.5`, or a float's bits, `0x7F800000 : f32`.
    fn number(&mut self) -> Result<Attribute> {
        let start = self.start;
        let is_whole = !self.number_text().contains('.');
        let stated = if self.eat(":") { self.number_type()? } else { None };
        let dtype = stated.unwrap_or(if is_whole { Dtype::S64 } else { Dtype::F64 });
        let end = std::mem::replace(&mut self.position, start);
        let value = self.element(dtype.real())?;
        self.position = end;
        Ok(Attribute::number(value, dtype))
    }

    fn builtin_attribute(&mut self) -> Result<Attribute> {
        match self.word() {
            "" => Err(self.expected("an attribute")),
            "true" | "unit" => Ok(Attribute::Bool(true)),
            "false" => Ok(Attribute::Bool(false)),
            "dense" => self.dense(),
            "array" => {
                self.expect("<")?;
                let dtype =
                    self.number_type()?.ok_or_else(|| self.expected("a type of numbers"))?;
                self.eat(":");
                let values =
                    Literal::vector(dtype, self.until(">", |parser| parser.element(dtype))?);
                let ty = TensorType::new(Some(values.dims().to_vec()), Type::Number(dtype));
                Ok(Attribute::Dense(ty, values.into()))
            }
            "dense_resource" => self.dense_resource(),
            name @ ("opaque" | "sparse") => self.expect("<").and_then(|()| self.parameters(name)),
            "loc" => self.expect("(").and_then(|()| self.parameters("loc")),
            _ => {
                self.position = self.start;
                self.ty().map(Attribute::Type)
            }
        }
    }

    fn dialect_attribute(&mut self) -> Result<Attribute> {
        let name = self.prefixed_name()?;
        if let Some(alias) = self.alias(name)? {
            return Ok(alias);
        }
        if self.eat("<") { self.parameters(name) } else { Ok(Attribute::unread(name)) }
    }

    /// What follows the opening bracket of the attribute `name`.
    fn parameters(&mut self, name: &str) -> Result<Attribute> {
        let known = self.forms.attribute(self, name)?;
        if known.is_none() {
            self.skip_to_close()?;
        }
        self.optional_type()?;
        Ok(known.unwrap_or_else(|| Attribute::unread(name)))
    }

    /// The text of a number, with its sign and exponent.
    pub fn number_text(&mut self) -> &'a str {
        self.peek();
        self.take_ascii(|byte| byte.is_ascii_alphanumeric() || b".+-".contains(&byte))
    }
}

//! Attributes and their dictionaries.

use tpubridge_diagnostic::{Result, ensure};
use tpubridge_proto::v1::File;
use tpubridge_tensor::Dtype;

use super::Parser;
use crate::limits::MAX_ATTRIBUTES;
use crate::read::decode;
use crate::read::mlir::syntax::{Attribute, Dictionary};

impl<'a> Parser<'a> {
    /// Adds the entries of a `{...}` to `dictionary`, if one is next.
    pub(super) fn optional_dictionary(&mut self, dictionary: &mut Dictionary) -> Result<()> {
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

    pub(super) fn dictionary(&mut self) -> Result<Dictionary> {
        let mut dictionary = Dictionary::default();
        self.optional_dictionary(&mut dictionary).map(|()| dictionary)
    }

    pub(super) fn attribute(&mut self) -> Result<Attribute> {
        self.nested(|parser| match parser.peek() {
            Some(b'"') => {
                let string = parser.string()?;
                parser.optional_type().map(|()| Attribute::String(string))
            }
            Some(b'[') => {
                parser.position += 1;
                parser.until("]", Self::attribute).map(Attribute::List)
            }
            Some(b'{') => parser.dictionary().map(Attribute::Dictionary),
            Some(b'@') => Ok(Attribute::Function(parser.symbol_use()?, Dictionary::default())),
            Some(b'#') => parser.dialect_attribute(),
            Some(b'-' | b'0'..=b'9') => parser.number(),
            Some(b'!' | b'(') => parser.ty().map(Attribute::Type),
            _ => parser.builtin_attribute(),
        })
    }

    fn optional_type(&mut self) -> Result<()> {
        if self.eat(":") { self.ty().map(drop) } else { Ok(()) }
    }

    pub(super) fn symbol(&mut self) -> Result<String> {
        self.expect("@")?;
        self.name("a symbol")
    }

    /// `@name` or `@module::@name`.
    pub(super) fn symbol_use(&mut self) -> Result<String> {
        let mut name = self.symbol()?;
        while self.eat("::") {
            name = self.symbol()?;
        }
        self.referenced.push(name.clone());
        Ok(name)
    }

    /// `1`, `1 : i32`, `0.5`, or a float's bits, `0x7F800000 : f32`.
    fn number(&mut self) -> Result<Attribute> {
        let start = self.start;
        let is_whole = !self.number_text().contains('.');
        let stated = if self.eat(":") { Dtype::from_tensorflow(self.ty()?.dtype) } else { None };
        let dtype = stated.unwrap_or(if is_whole { Dtype::S64 } else { Dtype::F64 });
        let end = std::mem::replace(&mut self.position, start);
        let value = self.element(dtype.real())?;
        self.position = end;
        Ok(match dtype {
            Dtype::Pred => Attribute::Bool(value.to_bool()),
            _ if dtype.is_integer() => Attribute::Integer(value.cast(Dtype::S64).to_i64()),
            _ => Attribute::Float(value.to_f64()),
        })
    }

    fn builtin_attribute(&mut self) -> Result<Attribute> {
        match self.word() {
            "" => Err(self.expected("an attribute")),
            "true" | "unit" => Ok(Attribute::Bool(true)),
            "false" => Ok(Attribute::Bool(false)),
            "dense" => self.dense(),
            "array" => {
                self.expect("<")?;
                self.ty()?;
                self.eat(":");
                self.until(">", Self::attribute).map(Attribute::List)
            }
            "opaque" => self.expect("<").and_then(|()| self.opaque()),
            "sparse" | "dense_resource" => self.expect("<").and_then(|()| self.other()),
            "loc" => self.expect("(").and_then(|()| self.other()),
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
        if !self.eat("<") {
            return Ok(Attribute::Other);
        }
        match name {
            "#tf_type.shape" | "#tf.shape" => {
                let shape = self.shape()?;
                self.expect(">").map(|()| Attribute::Shape(shape))
            }
            "#tf_type.func" | "#tf.func" => {
                let name = self.symbol_use()?;
                self.expect(",")?;
                let attributes = self.dictionary()?;
                self.expect(">").map(|()| Attribute::Function(name, attributes))
            }
            "#tf_type" | "#tf_type.tensor_proto" => self.opaque(),
            _ => self.other(),
        }
    }

    /// The rest of an attribute that we do not read.
    fn other(&mut self) -> Result<Attribute> {
        self.skip_to_close()?;
        self.optional_type().map(|()| Attribute::Other)
    }

    /// A tensor of a type that MLIR lacks is the hexadecimal of `tftensor$` and a text message.
    fn opaque(&mut self) -> Result<Attribute> {
        let inside = self.skip_to_close()?;
        self.optional_type()?;
        let tensor = || {
            let digits = inside.rsplit(|&byte| byte == b'"').nth(1)?.strip_prefix(b"0x")?;
            let content = hex::decode(digits).ok()?.strip_prefix(b"tftensor$")?.to_vec().into();
            decode(&File { name: String::new(), content }, "tensorflow.TensorProto").ok()
        };
        Ok(tensor().map_or(Attribute::Other, |tensor| Attribute::Tensor(Box::new(tensor))))
    }

    /// The text of a number, with its sign and exponent.
    pub(super) fn number_text(&mut self) -> &'a str {
        self.peek();
        self.take_ascii(|byte| byte.is_ascii_alphanumeric() || b".+-".contains(&byte))
    }
}

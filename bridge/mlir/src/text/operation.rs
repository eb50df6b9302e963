//! Ops and their values: the generic form, and the custom forms of `builtin` and `func`.

use std::ops::Range;

use tpubridge_diagnostic::{Result, ensure, error};

use super::Parser;
use crate::{Attribute, Block, Operation, Type, ValueId};

impl<'a> Parser<'a> {
    pub fn operation(&mut self) -> Result<Operation> {
        self.peek();
        self.line +=
            self.text[self.counted..self.start].iter().filter(|&&byte| byte == b'\n').count();
        self.counted = self.start;
        let mut op = Operation { offset: self.start, line: self.line, ..Operation::default() };
        let mut names = Vec::new();
        if self.peek() == Some(b'%') {
            names = self.until("=", |parser| {
                Ok((parser.value_name()?, if parser.eat(":") { parser.count()? } else { 1 }))
            })?;
        }
        let is_generic = self.peek() == Some(b'"');
        op.name = self.name("an op")?;
        self.nested(|parser| {
            if is_generic { parser.generic_form(&mut op) } else { parser.custom_form(&mut op) }
        })?;
        op.location = self.location()?;

        let first = self.next_value;
        self.start = op.offset;
        self.new_values(if names.is_empty() { op.result_types.len() } else { 0 });
        names.into_iter().try_for_each(|(name, count)| self.define(name, count).map(drop))?;
        op.results = first..self.next_value;
        Ok(op)
    }

    /// `(operands) <{properties}> (regions) {attributes} : type`
    pub fn generic_form(&mut self, op: &mut Operation) -> Result<()> {
        self.expect("(")?;
        op.operands = self.until(")", Self::operand)?;
        if self.eat("<") {
            self.optional_dictionary(&mut op.attributes)?;
            self.expect(">")?;
        }
        if self.eat("(") {
            op.regions = self.until(")", |parser| parser.region(Vec::new()))?;
        }
        self.optional_dictionary(&mut op.attributes)?;
        self.expect(":")?;
        self.function_type().map(|(_, results)| op.result_types = results)
    }

    fn custom_form(&mut self, op: &mut Operation) -> Result<()> {
        // Inside a function or a module, MLIR leaves out the name of its dialect.
        match &*op.name {
            "module" => op.name = "builtin.module".into(),
            "func" | "builtin.func" => op.name = "func.func".into(),
            "return" | "call" => op.name = format!("func.{}", op.name).into(),
            _ => {}
        }
        match &*op.name {
            "builtin.module" => {
                if self.peek() == Some(b'@') {
                    self.symbol_name(op)?;
                }
                self.keyword_attributes(op)?;
                self.region(Vec::new()).map(|body| op.regions.push(body))
            }
            "func.func" => self.function(op),
            "func.return" => self.terminator(op),
            "func.call" => {
                op.attributes.push("callee", Attribute::Symbol(self.symbol_use()?));
                self.generic_form(op)
            }
            _ => self.forms.operation(self, op),
        }
    }

    /// `%a, %b : types`. Dialects put its attributes before, between or after.
    pub fn terminator(&mut self, op: &mut Operation) -> Result<()> {
        self.optional_dictionary(&mut op.attributes)?;
        op.operands = self.bare_operands()?;
        self.optional_dictionary(&mut op.attributes)?;
        self.types_after_colon()?;
        self.optional_dictionary(&mut op.attributes)
    }

    /// The `@name` that an op defines.
    pub fn symbol_name(&mut self, op: &mut Operation) -> Result<()> {
        self.symbol().map(|name| op.attributes.push("sym_name", Attribute::string(&name)))
    }

    /// `attributes {...}`, if that is next.
    pub fn keyword_attributes(&mut self, op: &mut Operation) -> Result<()> {
        if self.eat_word("attributes") {
            self.optional_dictionary(&mut op.attributes)
        } else {
            Ok(())
        }
    }

    /// `private @name(%x: type {attributes}) -> (type {attributes}) attributes {...} {body}`
    fn function(&mut self, op: &mut Operation) -> Result<()> {
        if let Some(visibility) =
            ["private", "public", "nested"].into_iter().find(|word| self.eat_word(word))
        {
            op.attributes.push("sym_visibility", Attribute::string(visibility));
        }
        self.symbol_name(op)?;
        self.expect("(")?;
        let mut args = Vec::new();
        let inputs = self.until(")", |parser| {
            if parser.peek() != Some(b'%') {
                return parser.annotated_type();
            }
            let name = parser.value_name()?;
            parser.expect(":")?;
            parser.annotated_type().inspect(|(ty, _)| args.push((name, ty.clone())))
        })?;
        let results = match self.eat("->") {
            true if self.eat("(") => self.until(")", Self::annotated_type)?,
            true => vec![(self.ty()?, Attribute::dictionary([]))],
            false => Vec::new(),
        };
        let [from, to] = [("arg_attrs", inputs), ("res_attrs", results)].map(|(name, side)| {
            let (types, attributes): (Vec<_>, Vec<_>) = side.into_iter().unzip();
            op.attributes.push(name, Attribute::List(attributes.into()));
            types.into()
        });
        op.attributes.push("function_type", Attribute::Type(Type::Function(from, to)));
        self.keyword_attributes(op)?;
        if self.peek() == Some(b'{') {
            op.regions.push(self.region(args)?);
        }
        Ok(())
    }

    /// `type {attributes}`, and any location.
    fn annotated_type(&mut self) -> Result<(Type, Attribute)> {
        let (ty, attributes) = (self.ty()?, self.dictionary()?);
        self.location().map(|_| (ty, Attribute::Dictionary(attributes.into())))
    }

    /// `{ ^label(arguments): ops }`, where the label is optional.
    pub fn region(&mut self, mut args: Vec<(&'a str, Type)>) -> Result<Block> {
        self.expect("{")?;
        if self.peek() == Some(b'^') {
            self.prefixed_name()?;
            if self.eat("(") {
                args = self.until(")", Self::typed_name)?;
            }
            self.expect(":")?;
        }
        let (outer, mut block) = (self.defined.len(), Block::default());
        for (name, ty) in args {
            block.args.push((self.define(name, 1)?, ty));
        }
        while !self.eat("}") {
            ensure!(self.peek() != Some(b'^'), Unsupported, "a region must have one block only");
            block.ops.push(self.operation()?);
        }
        self.defined.drain(outer..).for_each(|name| _ = self.values.remove(name));
        Ok(block)
    }

    pub fn new_values(&mut self, count: usize) -> Range<ValueId> {
        self.next_value += count;
        self.next_value - count..self.next_value
    }

    fn define(&mut self, name: &'a str, count: usize) -> Result<ValueId> {
        let values = self.new_values(count);
        ensure!(
            self.values.insert(name, values.clone()).is_none(),
            BadFile,
            "`{name}` is defined twice"
        );
        self.defined.push(name);
        Ok(values.start)
    }

    pub fn value_name(&mut self) -> Result<&'a str> {
        if self.peek() == Some(b'%') {
            self.prefixed_name()
        } else {
            Err(self.expected("a `%` value"))
        }
    }

    /// `%name: type`, and any location.
    pub fn typed_name(&mut self) -> Result<(&'a str, Type)> {
        let name = self.value_name()?;
        self.expect(":")?;
        let ty = self.ty()?;
        self.location().map(|_| (name, ty))
    }

    /// `%name` or `%name#index`.
    pub fn operand(&mut self) -> Result<ValueId> {
        let (name, start) = (self.value_name()?, self.start);
        let index = if self.eat("#") { self.count()? } else { 0 };
        self.values.get(name).and_then(|values| values.clone().nth(index)).ok_or_else(|| {
            self.start = start;
            let spelled = if index == 0 { name.to_owned() } else { format!("{name}#{index}") };
            let known = self.defined.iter().copied().filter(|&known| known != name);
            error!(BadFile, "`{spelled}` is not defined here").suggest(name, known)
        })
    }

    pub fn bare_operands(&mut self) -> Result<Vec<ValueId>> {
        let mut operands = Vec::new();
        while if operands.is_empty() { self.peek() == Some(b'%') } else { self.eat(",") } {
            operands.push(self.operand()?);
        }
        Ok(operands)
    }

    pub fn types_after_colon(&mut self) -> Result<Vec<Type>> {
        let mut types = Vec::new();
        while self.eat(if types.is_empty() { ":" } else { "," }) {
            types.push(self.ty()?);
        }
        Ok(types)
    }
}

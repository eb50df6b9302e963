//! Ops: the generic form, and the custom forms of the ops that have one.

use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_tensor::{Dtype, Literal, Scalar};

use super::Parser;
use crate::Constant;
use crate::read::mlir::syntax::{Attribute, Block, Dictionary, Op, Type, Use};

impl<'a> Parser<'a> {
    pub(super) fn op(&mut self) -> Result<Op<'a>> {
        self.peek();
        self.line +=
            self.text[self.counted..self.start].iter().filter(|&&byte| byte == b'\n').count();
        self.counted = self.start;
        let mut op = Op { offset: self.start, line: self.line, ..Op::default() };
        if self.peek() == Some(b'%') {
            op.results = self.until("=", |parser| {
                Ok((parser.value_name()?, if parser.eat(":") { parser.count()? } else { 1 }))
            })?;
        }
        let is_generic = self.peek() == Some(b'"');
        op.name = self.name("an op")?;
        if is_generic { self.generic_form(&mut op) } else { self.custom_form(&mut op) }?;
        op.location = self.location()?.unwrap_or_default();
        Ok(op)
    }

    /// `(operands) <{properties}> (regions) {attributes} : type`
    fn generic_form(&mut self, op: &mut Op<'a>) -> Result<()> {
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
        op.result_types = self.result_types_of_function()?;
        Ok(())
    }

    fn custom_form(&mut self, op: &mut Op<'a>) -> Result<()> {
        // Inside a function or a module, MLIR leaves out the name of its dialect.
        let dialect = match op.name.as_str() {
            "module" => "builtin.",
            "func" | "return" | "call" => "func.",
            "constant" => "arith.",
            _ => "",
        };
        op.name.insert_str(0, dialect);
        match op.name.as_str() {
            "builtin.module" => {
                if self.peek() == Some(b'@') {
                    self.symbol()?;
                }
                self.keyword_attributes(op)?;
                op.regions.push(self.region(Vec::new())?);
            }
            "func.func" | "builtin.func" => self.function(op)?,
            "func.return" | "tf_device.return" | "tf_executor.fetch" | "tf_executor.yield" => {
                op.operands = self.bare_operands()?;
                self.types_after_colon()?;
                self.optional_dictionary(&mut op.attributes)?;
            }
            "func.call" => {
                let callee = Attribute::Function(self.symbol_use()?, Dictionary::default());
                op.attributes.push("callee", callee);
                self.generic_form(op)?;
            }
            "arith.constant" => self.constant(op)?,
            "tensor.cast" => {
                op.operands = vec![self.operand()?];
                self.types_after_colon()?;
                self.eat_word("to");
                op.result_types = vec![self.ty()?];
            }
            "tf_executor.graph" | "tf_executor.island" => self.graph_or_island(op)?,
            "tf_device.replicate" => self.replicate(op)?,
            name if name.starts_with("tf_executor.") => self.executor_op(op)?,
            name if name.contains('.') => {
                return Err(error!(Unsupported, "`{name}` is not an op of TensorFlow's dialects")
                    .help("give the module as it was before it was lowered to another dialect"));
            }
            _ => return Err(self.expected("an op")),
        }
        Ok(())
    }

    fn keyword_attributes(&mut self, op: &mut Op<'a>) -> Result<()> {
        if self.eat_word("attributes") {
            self.optional_dictionary(&mut op.attributes)
        } else {
            Ok(())
        }
    }

    /// `private @name(%x: type {attributes}) -> (type {attributes}) attributes {...} {body}`
    fn function(&mut self, op: &mut Op<'a>) -> Result<()> {
        op.name = "func.func".to_owned();
        let _ = self.eat_word("private") || self.eat_word("public") || self.eat_word("nested");
        let name = self.symbol()?;
        op.attributes.push("sym_name", Attribute::String(name.into_bytes()));
        self.expect("(")?;
        let mut args = Vec::new();
        let arg_attrs = self.until(")", |parser| {
            match parser.peek() {
                Some(b'%') => args.push(parser.typed_name()?),
                _ => _ = parser.ty()?,
            }
            let attributes = parser.dictionary()?;
            parser.location().map(|_| Attribute::Dictionary(attributes))
        })?;
        op.attributes.push("arg_attrs", Attribute::List(arg_attrs));
        if self.eat("->") {
            match self.eat("(") {
                true => {
                    _ = self.until(")", |parser| parser.ty().and_then(|_| parser.dictionary()))?
                }
                false => _ = self.ty()?,
            }
        }
        self.keyword_attributes(op)?;
        if self.peek() == Some(b'{') {
            op.regions.push(self.region(args)?);
        }
        Ok(())
    }

    /// `dense<...> : type`, or a scalar such as `1 : i32`.
    fn constant(&mut self, op: &mut Op<'a>) -> Result<()> {
        self.optional_dictionary(&mut op.attributes)?;
        let start = self.position;
        let mut value = self.attribute()?;
        let scalar: Option<(Scalar, Dtype)> = match value {
            Attribute::Bool(value) => Some((value.into(), Dtype::Pred)),
            Attribute::Integer(value) => Some((value.into(), Dtype::S64)),
            Attribute::Float(value) => Some((value.into(), Dtype::F64)),
            _ => None,
        };
        if let Some((scalar, default)) = scalar {
            self.position = start;
            self.number_text();
            let stated =
                if self.eat(":") { Dtype::from_tensorflow(self.ty()?.dtype) } else { None };
            let leading = Literal::vector(stated.unwrap_or(default), [scalar]);
            value = Attribute::Tensor(Box::new(Constant { dims: Vec::new(), leading }.encode()));
        }
        op.result_types = vec![match &value {
            Attribute::Tensor(tensor) => Type { dtype: tensor.dtype(), ..Type::default() },
            _ => Type::default(),
        }];
        op.attributes.push("value", value);
        Ok(())
    }

    /// `(controls) {region} {attributes}`, or `(controls) wraps op`.
    fn graph_or_island(&mut self, op: &mut Op<'a>) -> Result<()> {
        if self.eat("(") {
            op.operands = self.until(")", Self::operand)?;
        }
        if self.eat_word("wraps") {
            let mut wrapped = self.nested(Self::op)?;
            // No name in a file can be empty, so this one hides none.
            let count = wrapped.result_types.len();
            (wrapped.offset, wrapped.results) = (op.offset, vec![("", count)]);
            let operands =
                (0..count).map(|index| Use { offset: op.offset, name: "", index }).collect();
            let end = Op { name: "tf_executor.yield".to_owned(), operands, ..Op::default() };
            op.regions.push(Block { args: Vec::new(), ops: vec![wrapped, end] });
            return Ok(());
        }
        op.regions.push(self.region(Vec::new())?);
        self.optional_dictionary(&mut op.attributes)
    }

    /// TensorFlow 1's control flow, such as `Enter %x frame "loop" constant : type {attributes}`.
    fn executor_op(&mut self, op: &mut Op<'a>) -> Result<()> {
        if self.eat("[") {
            op.operands = self.until("]", Self::operand)?;
        }
        // With no operands of its own, a ControlTrigger is followed by the next op's results.
        let next = self.rest().iter().find(|byte| !b" \t\r".contains(byte));
        if op.name != "tf_executor.ControlTrigger" || next != Some(&b'\n') {
            op.operands.extend(self.bare_operands()?);
        }
        if self.eat_word("of") {
            op.attributes.push("num_outs", Attribute::Integer(self.count()? as i64));
            if self.eat("(") {
                op.operands.extend(self.until(")", Self::operand)?);
            }
        }
        if self.eat_word("frame") {
            op.attributes.push("frame_name", Attribute::String(self.string()?));
        }
        if self.eat_word("parallel_iterations") {
            op.attributes.push("parallel_iterations", Attribute::Integer(self.count()? as i64));
        }
        if self.eat_word("constant") {
            op.attributes.push("is_constant", Attribute::Bool(true));
        }
        op.result_types = self.types_after_colon()?;
        self.optional_dictionary(&mut op.attributes)
    }

    /// `([%a, %b] as %x: type, %c as %packed: type) {attributes} {region}`
    fn replicate(&mut self, op: &mut Op<'a>) -> Result<()> {
        let mut inputs = Vec::new();
        if self.eat("(") {
            inputs = self.until(")", |parser| {
                let is_packed = !parser.eat("[");
                let operands = if is_packed {
                    vec![parser.operand()?]
                } else {
                    parser.until("]", Self::operand)?
                };
                ensure!(
                    parser.eat_word("as"),
                    BadFile,
                    "expected `as` and a name for these operands"
                );
                Ok((is_packed, operands, parser.typed_name()?))
            })?;
        }
        self.optional_dictionary(&mut op.attributes)?;
        inputs.sort_by_key(|&(is_packed, ..)| is_packed);
        let (mut args, mut packed) = (Vec::new(), 0);
        for (is_packed, operands, arg) in inputs {
            let fits = is_packed || Some(operands.len()) == op.attributes.count("n");
            ensure!(fits, BadFile, "`{}` must have an operand for each of the `n` replicas", arg.0);
            packed += i64::from(is_packed);
            op.operands.extend(operands);
            args.push(arg);
        }
        let sizes = [op.operands.len() as i64 - packed, packed].map(Attribute::Integer);
        op.attributes.push("operandSegmentSizes", Attribute::List(sizes.to_vec()));
        op.regions.push(self.region(args)?);
        Ok(())
    }

    /// `{ ^label(arguments): ops }`, where the label is optional.
    fn region(&mut self, args: Vec<(&'a str, Type)>) -> Result<Block<'a>> {
        self.expect("{")?;
        let mut block = Block { args, ops: Vec::new() };
        if self.peek() == Some(b'^') {
            self.prefixed_name()?;
            if self.eat("(") {
                block.args = self.until(")", |parser| {
                    let arg = parser.typed_name()?;
                    parser.location().map(|_| arg)
                })?;
            }
            self.expect(":")?;
        }
        while !self.eat("}") {
            ensure!(
                self.peek() != Some(b'^'),
                Unsupported,
                "TensorFlow's regions have one block each"
            );
            block.ops.push(self.nested(Self::op)?);
        }
        Ok(block)
    }

    fn value_name(&mut self) -> Result<&'a str> {
        if self.peek() == Some(b'%') {
            self.prefixed_name()
        } else {
            Err(self.expected("a `%` value"))
        }
    }

    fn typed_name(&mut self) -> Result<(&'a str, Type)> {
        let name = self.value_name()?;
        self.expect(":")?;
        Ok((name, self.ty()?))
    }

    fn operand(&mut self) -> Result<Use<'a>> {
        let (name, offset) = (self.value_name()?, self.start);
        Ok(Use { offset, name, index: if self.eat("#") { self.count()? } else { 0 } })
    }

    fn bare_operands(&mut self) -> Result<Vec<Use<'a>>> {
        let mut operands = Vec::new();
        while if operands.is_empty() { self.peek() == Some(b'%') } else { self.eat(",") } {
            operands.push(self.operand()?);
        }
        Ok(operands)
    }

    fn types_after_colon(&mut self) -> Result<Vec<Type>> {
        let mut types = Vec::new();
        while self.eat(if types.is_empty() { ":" } else { "," }) {
            types.push(self.ty()?);
        }
        Ok(types)
    }
}

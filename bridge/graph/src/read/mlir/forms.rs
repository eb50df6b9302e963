//! The custom forms of TensorFlow's dialects, and of the `arith` and `tensor` ops found among them.

use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_mlir::text::{Forms, Parser};
use tpubridge_mlir::{Attribute, Block, Operation, TensorType, Type};
use tpubridge_tensor::{Dtype, Literal};

use super::convert::types;

pub struct TensorFlow;

impl Forms for TensorFlow {
    fn operation(&self, parser: &mut Parser, op: &mut Operation) -> Result<()> {
        match &*op.name {
            "tf_device.return" | "tf_executor.fetch" | "tf_executor.yield" => parser.terminator(op),
            "constant" | "arith.constant" => constant(parser, op),
            "tensor.cast" => {
                op.operands = vec![parser.operand()?];
                parser.types_after_colon()?;
                parser.eat_word("to");
                parser.ty().map(|ty| op.result_types.push(ty))
            }
            "tf_executor.graph" | "tf_executor.island" => graph_or_island(parser, op),
            "tf_device.replicate" => replicate(parser, op),
            name if name.starts_with("tf_executor.") => executor_op(parser, op),
            name if name.contains('.') => {
                Err(error!(Unsupported, "`{name}` is not an op of TensorFlow's dialects")
                    .help("give the module as it was before it was lowered to another dialect"))
            }
            _ => Err(parser.expected("an op")),
        }
    }

    fn attribute(&self, parser: &mut Parser, name: &str) -> Result<Option<Attribute>> {
        let (name, parameters) = match name {
            "#tf_type.shape" | "#tf.shape" => {
                let ty = TensorType::new(parser.shape()?, Type::Number(Dtype::Pred));
                ("shape", vec![Attribute::Type(Type::Tensor(ty))])
            }
            "#tf_type.func" | "#tf.func" => {
                let function = parser.attribute()?;
                parser.expect(",")?;
                ("func", vec![function, parser.attribute()?])
            }
            "#tf_type" | "#tf_type.tensor_proto" | "opaque" => {
                let text = Attribute::String(parser.skip_to_close()?.to_vec().into());
                return Ok(Some(Attribute::Named("tensor_proto".into(), [text].into())));
            }
            _ => return Ok(None),
        };
        parser.expect(">").map(|()| Some(Attribute::Named(name.into(), parameters.into())))
    }

    fn ty(&self, parser: &mut Parser, name: &str) -> Result<Option<Type>> {
        let holds_types =
            (name.starts_with("!tf_type.") || name.starts_with("!tf.")) && parser.eat("<");
        let held = holds_types.then(|| parser.until(">", Parser::ty)).transpose()?;
        Ok(held.map(|held| Type::Named(name.into(), held.into())))
    }

    fn stored_as(&self, element: &Type) -> Option<Dtype> {
        Dtype::from_tensorflow(types::Type::of(element).dtype)
    }
}

/// `dense<...> : type`, or a scalar such as `1 : i32`.
fn constant(parser: &mut Parser, op: &mut Operation) -> Result<()> {
    op.name = "arith.constant".into();
    parser.optional_dictionary(&mut op.attributes)?;
    let scalar = |value: Literal| {
        Attribute::Dense(
            TensorType::new(Some(Vec::new()), Type::Number(value.dtype())),
            value.into(),
        )
    };
    let value = match parser.attribute()? {
        Attribute::Bool(value) => scalar(Literal::vector(Dtype::Pred, [value])),
        Attribute::Integer(value, dtype) => scalar(Literal::vector(dtype, [value])),
        Attribute::Float(value, dtype) => scalar(Literal::vector(dtype, [value])),
        other => other,
    };
    op.result_types = vec![match &value {
        Attribute::Dense(ty, _) | Attribute::Strings(ty, _) => {
            Type::Tensor(TensorType::new(None, ty.element.clone()))
        }
        _ => Type::from_name("none"),
    }];
    op.attributes.push("value", value);
    Ok(())
}

/// `(controls) {region} {attributes}`, or `(controls) wraps op`.
fn graph_or_island(parser: &mut Parser, op: &mut Operation) -> Result<()> {
    if parser.eat("(") {
        op.operands = parser.until(")", Parser::operand)?;
    }
    if parser.eat_word("wraps") {
        let wrapped = Operation { offset: op.offset, ..parser.operation()? };
        let operands = wrapped.results.clone().take(wrapped.result_types.len()).collect();
        let end = Operation { name: "tf_executor.yield".into(), operands, ..Operation::default() };
        op.regions.push(Block { args: Vec::new(), ops: vec![wrapped, end] });
        return Ok(());
    }
    op.regions.push(parser.region(Vec::new())?);
    parser.optional_dictionary(&mut op.attributes)
}

/// TensorFlow 1's control flow, such as `Enter %x frame "loop" constant : type {attributes}`.
fn executor_op(parser: &mut Parser, op: &mut Operation) -> Result<()> {
    if parser.eat("[") {
        op.operands = parser.until("]", Parser::operand)?;
    }
    // With no operands of its own, a ControlTrigger is followed by the next op's results.
    let next = parser.rest().iter().find(|byte| !b" \t\r".contains(byte));
    if &*op.name != "tf_executor.ControlTrigger" || next != Some(&b'\n') {
        op.operands.extend(parser.bare_operands()?);
    }
    if parser.eat_word("of") {
        op.attributes.push("num_outs", Attribute::integer(parser.count()? as i64));
        if parser.eat("(") {
            op.operands.extend(parser.until(")", Parser::operand)?);
        }
    }
    if parser.eat_word("frame") {
        op.attributes.push("frame_name", Attribute::String(parser.string()?));
    }
    if parser.eat_word("parallel_iterations") {
        op.attributes.push("parallel_iterations", Attribute::integer(parser.count()? as i64));
    }
    if parser.eat_word("constant") {
        op.attributes.push("is_constant", Attribute::Bool(true));
    }
    // The others' results follow from their operands.
    op.result_types = parser.types_after_colon()?;
    op.result_types.retain(|_| op.name.ends_with("Source"));
    parser.optional_dictionary(&mut op.attributes)
}

/// `([%a, %b] as %x: type, %c as %packed: type) {attributes} {region}`
fn replicate(parser: &mut Parser, op: &mut Operation) -> Result<()> {
    let mut inputs = Vec::new();
    if parser.eat("(") {
        inputs = parser.until(")", |parser| {
            let is_packed = !parser.eat("[");
            let operands = if is_packed {
                vec![parser.operand()?]
            } else {
                parser.until("]", Parser::operand)?
            };
            ensure!(parser.eat_word("as"), BadFile, "expected `as` and a name for these operands");
            Ok((is_packed, operands, parser.typed_name()?))
        })?;
    }
    parser.optional_dictionary(&mut op.attributes)?;
    inputs.sort_by_key(|&(is_packed, ..)| is_packed);
    let (mut args, mut packed) = (Vec::new(), 0);
    for (is_packed, operands, arg) in inputs {
        let fits = is_packed || Some(operands.len()) == op.attributes.count("n");
        ensure!(fits, BadFile, "`{}` must have an operand for each of the `n` replicas", arg.0);
        packed += i64::from(is_packed);
        op.operands.extend(operands);
        args.push(arg);
    }
    let sizes = [op.operands.len() as i64 - packed, packed].map(Attribute::integer);
    op.attributes.push("operandSegmentSizes", Attribute::List(sizes.into()));
    parser.region(args).map(|body| op.regions.push(body))
}

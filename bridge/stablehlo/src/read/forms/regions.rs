//! The pretty forms of ops that have a body.

use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_mlir::text::Parser;
use tpubridge_mlir::{Attribute, Block, Operation, TensorType, Type};

use super::fields;
use crate::read::sdy;

fn expect_all(parser: &mut Parser, tokens: &[&str]) -> Result<()> {
    tokens.iter().try_for_each(|token| parser.expect(token))
}

/// `(%x init: %zero), ... across dimensions = [0] : type reducer(%a: A, %b: A) ... {body}`, or with
/// `applies stablehlo.add` before `across` and no reducer.
pub fn reduce(parser: &mut Parser, op: &mut Operation) -> Result<()> {
    let mut initial = Vec::new();
    while parser.eat("(") {
        op.operands.push(parser.operand()?);
        expect_all(parser, &["init", ":"])?;
        initial.push(parser.operand()?);
        parser.expect(")")?;
        parser.eat(",");
    }
    op.operands.append(&mut initial);
    let applied = parser.eat_word("applies").then(|| parser.name("an op")).transpose()?;
    expect_all(parser, &["across", "dimensions", "="])?;
    op.attributes.push("dimensions", fields::value(parser)?);
    parser.optional_dictionary(&mut op.attributes)?;
    parser.expect(":")?;
    let inputs;
    (inputs, op.result_types) = parser.function_type()?;

    let Some(name) = applied else {
        parser.expect("reducer")?;
        let (mut args, mut seconds) = (Vec::new(), Vec::new());
        while parser.eat("(") {
            args.push(parser.typed_name()?);
            parser.expect(",")?;
            seconds.push(parser.typed_name()?);
            parser.expect(")")?;
        }
        args.append(&mut seconds);
        return parser.region(args).map(|body| op.regions.push(body));
    };
    let input = inputs.first().and_then(Type::as_tensor).filter(|_| inputs.len() == 2);
    let input =
        input.ok_or_else(|| error!(BadFile, "a reduction that applies an op takes one tensor"))?;
    let scalar = Type::Tensor(TensorType::new(Some(Vec::new()), input.element.clone()));
    let (args, results) = (parser.new_values(2), parser.new_values(1));
    let blank = Operation { offset: op.offset, line: op.line, ..Operation::default() };
    let end = Operation {
        name: "stablehlo.return".into(),
        operands: results.clone().collect(),
        ..blank.clone()
    };
    let step = Operation {
        name,
        operands: args.clone().collect(),
        results,
        result_types: vec![scalar.clone()],
        ..blank
    };
    op.regions.push(Block {
        args: args.map(|arg| (arg, scalar.clone())).collect(),
        ops: vec![step, end],
    });
    Ok(())
}

/// `(%i = %start, ...) : types attributes {...} cond {...} do {...}`
pub fn while_loop(parser: &mut Parser, op: &mut Operation) -> Result<()> {
    parser.expect("(")?;
    let names = parser.until(")", |parser| {
        let name = parser.value_name()?;
        parser.expect("=")?;
        parser.operand().map(|operand| op.operands.push(operand)).map(|()| name)
    })?;
    op.result_types = parser.types_after_colon()?;
    ensure!(names.len() == op.result_types.len(), BadFile, "a loop has a type for each operand");
    parser.keyword_attributes(op)?;
    for keyword in ["cond", "do"] {
        parser.expect(keyword)?;
        let args = names.iter().copied().zip(op.result_types.clone()).collect();
        op.regions.push(parser.region(args)?);
    }
    Ok(())
}

/// Shardy's `<"name">(%x) in_shardings=[...] out_shardings=[...] manual_axes={...} (%a: A) {body} : type`.
pub fn computation(parser: &mut Parser, op: &mut Operation) -> Result<()> {
    if parser.eat("<") {
        op.attributes.push("name", Attribute::String(parser.string()?));
        parser.expect(">")?;
    }
    parser.expect("(")?;
    op.operands = parser.until(")", Parser::operand)?;
    for name in ["in_shardings", "out_shardings", "manual_axes"] {
        if parser.eat_word(name) {
            parser.expect("=")?;
            let parse = if name == "manual_axes" { sdy::parse_names } else { sdy::parse_shardings };
            op.attributes.push(name, parse(parser)?);
        }
    }
    parser.expect("(")?;
    let args = parser.until(")", Parser::typed_name)?;
    op.regions.push(parser.region(args)?);
    parser.optional_dictionary(&mut op.attributes)?;
    super::result_types(parser).map(|types| op.result_types = types)
}

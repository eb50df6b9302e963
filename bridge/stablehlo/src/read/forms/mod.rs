//! The pretty form of ops. Most follow one pattern, and `regions` has those with a body:
//!
//! ```text
//! stablehlo.pad %x, %zero, low = [0], high = [1], interior = [0] {attributes} : (A, B) -> C
//! ```

mod fields;
mod regions;

use tpubridge_diagnostic::{Diagnostic, Result, ensure, error};
use tpubridge_mlir::text::{Forms, Parser};
use tpubridge_mlir::{Attribute, MAX_ATTRIBUTES, Operation, Type};

use super::normalize::unknown_op;
use super::{Dialects, FUTURE, TOKEN, schema, sdy};

impl Forms for Dialects {
    fn operation(&self, parser: &mut Parser, op: &mut Operation) -> Result<()> {
        if &*op.name == "sdy.mesh" {
            parser.symbol_name(op)?;
            parser.expect("=")?;
            parser.expect("<")?;
            op.attributes.push("mesh", sdy::parse_mesh(parser)?);
            return parser.optional_dictionary(&mut op.attributes);
        }
        let schema = schema::lookup(&op.name).ok_or_else(|| unknown_op(&op.name))?;
        let name = schema.name.split_once('.').map_or("", |(_, own)| own);
        match name {
            "return" => return parser.terminator(op),
            "constant" => return constant(parser, op),
            "optimization_barrier" => return barrier(parser, op),
            "reduce" => return regions::reduce(parser, op),
            "while" => return regions::while_loop(parser, op),
            "manual_computation" | "named_computation" => return regions::computation(parser, op),
            "composite" => op.attributes.push("name", Attribute::String(parser.string()?)),
            "custom_call" => {
                op.attributes.push("call_target_name", Attribute::Symbol(parser.symbol()?))
            }
            _ => {}
        }
        if parser.eat("(") {
            parser.until(")", |parser| item(parser, op, name))?;
        }
        while !matches!(parser.peek(), Some(b'{' | b':' | b'(')) {
            item(parser, op, name)?;
            ensure!(
                op.attributes.0.len() <= MAX_ATTRIBUTES,
                LimitExceeded,
                "this is past the limit of {MAX_ATTRIBUTES} attributes"
            );
            parser.eat(",");
        }
        parser.optional_dictionary(&mut op.attributes)?;
        if parser.eat("(") {
            op.regions = parser.until(")", |parser| parser.region(Vec::new()))?;
            parser.optional_dictionary(&mut op.attributes)?;
        }
        op.result_types = result_types(parser)?;
        op.result_types.retain(|_| name != "sharding_group");
        Ok(())
    }

    fn attribute(&self, parser: &mut Parser, name: &str) -> Result<Option<Attribute>> {
        let (dialect, own) = name.split_once('.').unwrap_or((name, ""));
        match dialect {
            "#sdy" => sdy::parse(parser, name),
            "#stablehlo" | "#mhlo" | "#chlo" => fields::attribute(parser, own),
            _ => Ok(None),
        }
    }

    fn ty(&self, parser: &mut Parser, name: &str) -> Result<Option<Type>> {
        match name {
            "!mhlo.token" => Ok(Some(Type::from_name(TOKEN))),
            FUTURE if parser.eat("<") => {
                Ok(Some(Type::Named(name.into(), parser.until(">", Parser::ty)?.into())))
            }
            _ if name.starts_with("!quant.") => Err(quantized()),
            _ => Ok(None),
        }
    }
}

pub fn quantized() -> Diagnostic {
    error!(Unsupported, "the module has quantized types, which XLA lacks")
        .help("lower them to integers first, with the pass `stablehlo-legalize-quant-to-math`")
}

/// An operand, or an attribute in its short form.
fn item(parser: &mut Parser, op: &mut Operation, name: &str) -> Result<()> {
    let attributes = &mut op.attributes;
    match (parser.peek(), name) {
        (Some(b'%'), _) => op.operands.push(parser.operand()?),
        (Some(b'['), "slice") => fields::ranges(parser, attributes)?,
        (Some(b'['), "get_tuple_element") => {
            parser.expect("[")?;
            attributes.push("index", Attribute::integer(parser.integer()?));
            parser.expect("]")?;
        }
        (Some(b'<'), "reshard" | "sharding_constraint") => {
            parser.expect("<")?;
            attributes.push("sharding", sdy::parse_sharding(parser)?);
        }
        (Some(b'A'..=b'Z'), "compare") => {
            let key = if op.operands.is_empty() { "comparison_direction" } else { "compare_type" };
            attributes.push(key, Attribute::string(parser.word()));
        }
        (Some(b'a'..=b'z'), _) => {
            let keyword = parser.word();
            parser.expect("=")?;
            match keyword {
                "batching_dims" | "contracting_dims" => {
                    let role = keyword.trim_end_matches("_dims");
                    attributes.push(&format!("lhs_{role}_dimensions"), fields::value(parser)?);
                    parser.expect("x")?;
                    attributes.push(&format!("rhs_{role}_dimensions"), fields::value(parser)?);
                }
                "dim_numbers" => attributes.push("dimension_numbers", fields::convolution(parser)?),
                "format" => fields::float_format(parser, attributes)?,
                "window" => {
                    parser.expect("{")?;
                    for (keyword, value) in fields::until(parser, "}")?.0 {
                        attributes.push(long_name(name, &keyword), value);
                    }
                }
                _ => attributes.push(long_name(name, keyword), fields::value(parser)?),
            }
        }
        _ => return Err(parser.expected("an operand, an attribute or `:`")),
    }
    Ok(())
}

/// The attribute that a keyword of an op stands for.
fn long_name<'a>(op: &str, keyword: &'a str) -> &'a str {
    match (op, keyword) {
        ("broadcast", "sizes") => "broadcast_sizes",
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        ("transpose", "dims") => "permutation",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        (_, "config") => "einsum_config",
        (_, "dim") => "dimension",
        (_, "dims") => "dimensions",
        (_, "distribution") => "rng_distribution",
        (_, "high") => "edge_padding_high",
        (_, "interior") => "interior_padding",
        (_, "length") => "fft_length",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "low") => "edge_padding_low",
        (_, "pad") => "padding",
        (_, "precision") => "precision_config",
        (_, "reverse") => "window_reversal",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "sizes") => "slice_sizes",
        (_, "stride") => "window_strides",
        (_, "type") => "fft_type",
        _ => keyword,
    }
}

/// `: (A, B) -> C`, `: A, B -> C`, or a list whose last type is the result's.
fn result_types(parser: &mut Parser) -> Result<Vec<Type>> {
    let last = parser.types_after_colon()?.pop().ok_or_else(|| parser.expected("`:`"))?;
    match last {
        Type::Function(_, results) => Ok(results.to_vec()),
        _ if !parser.eat("->") => Ok(vec![last]),
        _ if parser.eat("(") => parser.until(")", Parser::ty),
        _ => Ok(vec![parser.ty()?]),
    }
}

/// `{attributes} dense<...> : type`
fn constant(parser: &mut Parser, op: &mut Operation) -> Result<()> {
    if parser.peek() == Some(b'(') {
        return parser.generic_form(op);
    }
    parser.optional_dictionary(&mut op.attributes)?;
    let value = parser.attribute()?;
    op.result_types.push(match &value {
        Attribute::Dense(ty, _) => Type::Tensor(ty.clone()),
        Attribute::Integer(_, dtype) | Attribute::Float(_, dtype) => Type::Number(*dtype),
        _ => Type::from_name("none"),
    });
    op.attributes.push("value", value);
    Ok(())
}

/// `{attributes} %a, %b : A, B`, or `()`.
fn barrier(parser: &mut Parser, op: &mut Operation) -> Result<()> {
    parser.optional_dictionary(&mut op.attributes)?;
    if parser.eat("(") {
        return parser.expect(")");
    }
    op.operands = parser.bare_operands()?;
    parser.types_after_colon().map(|types| op.result_types = types)
}

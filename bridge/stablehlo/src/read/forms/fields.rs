//! StableHLO's attributes in text. A structure becomes a dictionary, and a case its name.

use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_mlir::text::Parser;
use tpubridge_mlir::{Attribute, Dictionary, MAX_ATTRIBUTES, Type};
use tpubridge_tensor::Dtype;

/// What follows `#stablehlo.name<`.
pub fn attribute(parser: &mut Parser, name: &str) -> Result<Option<Attribute>> {
    let value = match name {
        // `#stablehlo<precision HIGH>`
        "" => {
            let (_enumeration, case) = (parser.word(), parser.word());
            return parser.skip_to_close().map(|rest| {
                Some(if rest.is_empty() {
                    Attribute::string(case)
                } else {
                    Attribute::unread("#stablehlo")
                })
            });
        }
        "conv" => convolution(parser)?,
        "bounds" => return Ok(Some(Attribute::List(parser.until(">", value)?.into()))),
        "type_extensions" => {
            return Ok(Some(
                until(parser, ">")?.remove("bounds").unwrap_or(Attribute::unread(name)),
            ));
        }
        "result_accuracy_mode" | "rng_algorithm" | "rng_distribution" => {
            Attribute::string(parser.word())
        }
        "channel_handle"
        | "dot"
        | "dot_algorithm"
        | "gather"
        | "output_operand_alias"
        | "ragged_dot"
        | "result_accuracy"
        | "scatter" => return Ok(Some(Attribute::Dictionary(until(parser, ">")?.into()))),
        _ => return Ok(None),
    };
    parser.expect(">").map(|()| Some(value))
}

/// `name = value, ...` up to and including `close`, before which a comma may stand.
pub fn until(parser: &mut Parser, close: &str) -> Result<Dictionary> {
    let mut fields = Dictionary::default();
    while !parser.eat(close) {
        let name = parser.name("a field")?;
        parser.expect("=")?;
        fields.0.push((name, value(parser)?));
        ensure!(
            fields.0.len() <= MAX_ATTRIBUTES,
            LimitExceeded,
            "this is past the limit of {MAX_ATTRIBUTES} fields"
        );
        parser.eat(",");
    }
    Ok(fields)
}

/// Unlike an attribute, it never has a type after it.
pub fn value(parser: &mut Parser) -> Result<Attribute> {
    parser.nested(|parser| {
        let is_case = |rest: &[u8]| rest.first().is_some_and(u8::is_ascii_uppercase);
        Ok(match parser.peek() {
            Some(b'"') => Attribute::String(parser.string()?),
            Some(b'#') => parser.attribute()?,
            Some(b'-' | b'0'..=b'9') => {
                let text = parser.number_text();
                let float = || text.parse().map(|float| Attribute::Float(float, Dtype::F64));
                text.parse()
                    .map(Attribute::integer)
                    .or_else(|_| float())
                    .map_err(|_| parser.expected("a number"))?
            }
            _ if parser.eat("?") => Attribute::integer(-1),
            _ if parser.eat("[") => Attribute::List(parser.until("]", value)?.into()),
            _ if parser.eat("<") => match is_case(parser.rest()) {
                true => (Attribute::string(parser.word()), parser.expect(">")?).0,
                false => Attribute::Dictionary(until(parser, ">")?.into()),
            },
            _ if is_case(parser.rest()) => Attribute::string(parser.word()),
            _ => match parser.word() {
                "" => return Err(parser.expected("a value")),
                flag @ ("true" | "false") => Attribute::Bool(flag == "true"),
                name => Attribute::Type(Type::from_name(name)),
            },
        })
    })
}

/// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, or `raw` and the fields.
pub fn convolution(parser: &mut Parser) -> Result<Attribute> {
    let mut fields = Dictionary::default();
    if parser.eat_word("raw") {
        while parser.peek() != Some(b'>') {
            let name = parser.name("a field")?;
            parser.expect("=")?;
            fields.0.push((name, value(parser)?));
            ensure!(fields.0.len() <= 9, BadFile, "a convolution's dimensions have 9 fields");
            parser.eat(",");
        }
        return Ok(Attribute::Dictionary(fields.into()));
    }
    let data = [("b", "batch"), ("f", "feature")];
    let kernel = [("i", "input_feature"), ("o", "output_feature")];
    for (before, side, roles) in
        [("", "input", data), ("x", "kernel", kernel), ("->", "output", data)]
    {
        parser.expect(before)?;
        parser.expect("[")?;
        let labels = parser.until("]", |parser| Ok(parser.word()))?;
        ensure!(
            labels.len() <= tpubridge_mlir::MAX_RANK,
            LimitExceeded,
            "the {side} has too many axes"
        );
        let axis = |label: &str| {
            let position = labels.iter().position(|&each| each == label);
            position
                .map(|axis| axis as i64)
                .ok_or_else(|| error!(BadFile, "the {side} has no axis `{label}`"))
        };
        for (label, role) in roles {
            fields.push(&format!("{side}_{role}_dimension"), Attribute::integer(axis(label)?));
        }
        let spatial: Result<Vec<i64>> =
            (0..labels.len() - 2).map(|index| axis(&index.to_string())).collect();
        fields.push(&format!("{side}_spatial_dimensions"), Attribute::integers(spatial?));
    }
    Ok(Attribute::Dictionary(fields.into()))
}

/// A slice's `[start:limit, start:limit:stride]`.
pub fn ranges(parser: &mut Parser, attributes: &mut Dictionary) -> Result<()> {
    parser.expect("[")?;
    let ranges = parser.until("]", |parser| {
        let start = parser.integer()?;
        parser.expect(":")?;
        Ok([start, parser.integer()?, if parser.eat(":") { parser.integer()? } else { 1 }])
    })?;
    for (index, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
        attributes.push(name, Attribute::integers(ranges.iter().map(|range| range[index])));
    }
    Ok(())
}

/// `e5m10`
pub fn float_format(parser: &mut Parser, attributes: &mut Dictionary) -> Result<()> {
    for (letter, name) in [("e", "exponent_bits"), ("m", "mantissa_bits")] {
        parser.expect(letter)?;
        attributes.push(name, Attribute::integer(parser.integer()?));
    }
    Ok(())
}

//! Shardy's attributes, from text and from bytecode. Both give these dictionaries:
//!
//! ```text
//! mesh       {axes = [{name, size}], device_ids = [integers, or none for their natural order]}
//! sharding   {mesh = its name or a mesh, dimensions = [dimension], replicated = [axis], unreduced = [axis]}
//! dimension  {axes = [axis], is_closed, and maybe priority}
//! axis       {name, and for a part of an axis pre_size and size}
//! ```
//!
//! Shardings for several values are a list, and manual axes a list of names.

use tpubridge_diagnostic::{Result, ensure};
use tpubridge_mlir::Attribute;
use tpubridge_mlir::bytecode::Decoder;
use tpubridge_mlir::text::Parser;

pub fn mesh(axes: Vec<Attribute>, device_ids: Vec<i64>) -> Attribute {
    Attribute::dictionary([
        ("axes", Attribute::List(axes.into())),
        ("device_ids", Attribute::integers(device_ids)),
    ])
}

pub fn mesh_axis(name: Attribute, size: i64) -> Attribute {
    Attribute::dictionary([("name", name), ("size", Attribute::integer(size))])
}

pub fn sharding(
    mesh: Attribute,
    [dimensions, replicated, unreduced]: [Vec<Attribute>; 3],
) -> Attribute {
    let mesh = if let Attribute::Symbol(name) = &mesh { Attribute::string(name) } else { mesh };
    let lists = [("dimensions", dimensions), ("replicated", replicated), ("unreduced", unreduced)];
    let lists = lists.map(|(name, items)| (name, Attribute::List(items.into())));
    Attribute::dictionary([("mesh", mesh)].into_iter().chain(lists))
}

pub fn dimension(axes: Vec<Attribute>, is_closed: bool, priority: Option<i64>) -> Attribute {
    let always =
        [("axes", Attribute::List(axes.into())), ("is_closed", Attribute::Bool(is_closed))];
    Attribute::dictionary(
        always.into_iter().chain(priority.map(|level| ("priority", Attribute::integer(level)))),
    )
}

pub fn axis(name: Attribute, part: &[i64]) -> Attribute {
    let part = ["pre_size", "size"].into_iter().zip(part.iter().copied().map(Attribute::integer));
    Attribute::dictionary([("name", name)].into_iter().chain(part))
}

pub fn decode(decoder: &mut Decoder) -> Result<Attribute> {
    let list = |decoder: &mut Decoder| decoder.list(Decoder::attribute);
    Ok(match decoder.unsigned()? {
        // Manual axes, or the shardings of several values.
        0 | 7 | 16 => Attribute::List(list(decoder)?.into()),
        1 => mesh_axis(Attribute::String(decoder.string()?), decoder.signed()?),
        2 => mesh(list(decoder)?, decoder.list(Decoder::signed)?),
        3 => Attribute::integers([decoder.signed()?, decoder.signed()?]),
        4 => {
            let (name, part) =
                (Attribute::String(decoder.string()?), decoder.optional_attribute()?);
            let part = part
                .iter()
                .flat_map(Attribute::as_list)
                .flatten()
                .filter_map(Attribute::as_integer);
            axis(name, &part.collect::<Vec<_>>())
        }
        5 => dimension(
            list(decoder)?,
            decoder.byte()? != 0,
            decoder.optional_unsigned()?.map(|level| level as i64),
        ),
        6 => sharding(decoder.attribute()?, [list(decoder)?, list(decoder)?, Vec::new()]),
        15 => sharding(decoder.attribute()?, [list(decoder)?, list(decoder)?, list(decoder)?]),
        10 => decoder.unread("#sdy.op_sharding_rule"),
        8 | 9 | 11..=14 => decoder.unread("#sdy"),
        code => return Err(decoder.unknown("Shardy attribute", code)),
    })
}

/// What follows `#name<`.
pub fn parse(parser: &mut Parser, name: &str) -> Result<Option<Attribute>> {
    let value = match name {
        "#sdy.mesh" => return parse_mesh(parser).map(Some),
        "#sdy.sharding" => return parse_sharding(parser).map(Some),
        "#sdy.sharding_per_value" => parse_shardings(parser)?,
        "#sdy" if parser.eat_word("manual_axes") => parse_names(parser)?,
        _ => return Ok(None),
    };
    parser.expect(">").map(|()| Some(value))
}

/// `["a"=2, "b"=4], device_ids=[...]>`
pub fn parse_mesh(parser: &mut Parser) -> Result<Attribute> {
    parser.expect("[")?;
    let axes = parser.until("]", |parser| {
        let name = Attribute::String(parser.string()?);
        parser.expect("=")?;
        Ok(mesh_axis(name, parser.integer()?))
    })?;
    let mut device_ids = Vec::new();
    if parser.eat(",") {
        ["device_ids", "=", "["].into_iter().try_for_each(|token| parser.expect(token))?;
        device_ids = parser.until("]", Parser::integer)?;
    }
    parser.expect(">").map(|()| mesh(axes, device_ids))
}

/// `@mesh, [{"a", ?}p1, {}], replicated={"b"}, unreduced={"c"}>`
pub fn parse_sharding(parser: &mut Parser) -> Result<Attribute> {
    let mesh = match parser.eat_word("mesh") {
        true => parser.expect("<").and_then(|()| parse_mesh(parser))?,
        false => Attribute::Symbol(parser.symbol()?),
    };
    parser.expect(",")?;
    parser.expect("[")?;
    let mut lists = [parser.until("]", parse_dimension)?, Vec::new(), Vec::new()];
    while parser.eat(",") {
        let index = ["replicated", "unreduced"].iter().position(|word| parser.eat_word(word));
        let index = index.ok_or_else(|| parser.expected("`replicated` or `unreduced`"))?;
        parser.expect("=")?;
        parser.expect("{")?;
        lists[1 + index] = parser.until("}", parse_axis)?;
    }
    parser.expect(">").map(|()| sharding(mesh, lists))
}

/// `[<sharding>, ...]`
pub fn parse_shardings(parser: &mut Parser) -> Result<Attribute> {
    parser.expect("[")?;
    let shardings =
        parser.until("]", |parser| parser.expect("<").and_then(|()| parse_sharding(parser)));
    Ok(Attribute::List(shardings?.into()))
}

/// `{"a", "b"}`
pub fn parse_names(parser: &mut Parser) -> Result<Attribute> {
    parser.expect("{")?;
    Ok(Attribute::List(
        parser.until("}", Parser::string)?.into_iter().map(Attribute::String).collect(),
    ))
}

fn parse_dimension(parser: &mut Parser) -> Result<Attribute> {
    parser.expect("{")?;
    let mut is_closed = true;
    let axes = parser.until("}", |parser| {
        ensure!(is_closed, BadFile, "`?` must come last among the axes");
        is_closed = !parser.eat("?");
        is_closed.then(|| parse_axis(parser)).transpose()
    })?;
    let priority = parser.eat("p").then(|| parser.integer()).transpose()?;
    Ok(dimension(axes.into_iter().flatten().collect(), is_closed, priority))
}

/// `"a"`, or a part of it, `"a":(2)4`.
fn parse_axis(parser: &mut Parser) -> Result<Attribute> {
    let name = Attribute::String(parser.string()?);
    if !parser.eat(":") {
        return Ok(axis(name, &[]));
    }
    parser.expect("(")?;
    let before = parser.integer()?;
    parser.expect(")")?;
    Ok(axis(name, &[before, parser.integer()?]))
}

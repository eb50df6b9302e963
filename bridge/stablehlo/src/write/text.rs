//! Prints the normal form as MLIR text. Ops are in the generic form, which changes least from one
//! release to the next.

use std::fmt::Display;
use std::io::{Result, Write};

use tpubridge_mlir::{Attribute, Block, Dictionary, Operation, Type, ValueId};
use tpubridge_tensor::Dtype;

use super::Tree;
use super::vhlo::{enumeration, is_narrow};
use crate::read::attributes::{Kind, kind};

/// A constant with more elements is printed as its bytes, which are far quicker to parse.
const MAX_LISTED: usize = 32;

pub fn joined(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

pub fn print(tree: &Tree, out: &mut dyn Write) -> Result<()> {
    let mut attributes = tree.attributes.clone();
    let name = attributes.remove("sym_name").unwrap_or(Attribute::string(""));
    writeln!(out, "module @{name} attributes {attributes} {{")?;
    let mut printer = Printer { tree, out, types: Vec::new() };
    tree.functions.iter().try_for_each(|function| printer.function(function))?;
    writeln!(out, "}}")
}

struct Printer<'a> {
    tree: &'a Tree,
    out: &'a mut dyn Write,
    /// By value.
    types: Vec<Option<&'a Type>>,
}

impl<'a> Printer<'a> {
    fn define(&mut self, value: ValueId, ty: &'a Type) {
        self.types.resize(self.types.len().max(value + 1), None);
        self.types[value] = Some(ty);
    }

    fn function(&mut self, function: &'a Operation) -> Result<()> {
        let (attributes, body) = (&function.attributes, &function.regions[0]);
        let Some(Attribute::Type(Type::Function(_, results))) = attributes.get("function_type")
        else {
            unreachable!("a function has a type")
        };
        let lines = |side: &str, items: Vec<String>| {
            let described = attributes.list(side).iter().map(|own| format!(" {own}"));
            let items = items.into_iter().zip(described.chain(std::iter::repeat(String::new())));
            joined(items.map(|(item, own)| format!("\n    {item}{own}")), ",")
        };
        let args = body.args.iter().map(|(value, own)| format!("%{value}: {}", ty(own)));
        let args = lines("arg_attrs", args.collect());
        let results = lines("res_attrs", results.iter().map(ty).collect());
        let [visibility, name] =
            ["sym_visibility", "sym_name"].map(|own| attributes.string(own).unwrap_or_default());
        writeln!(self.out, "  func.func {visibility} @{name}({args}\n  ) -> ({results}\n  ) {{")?;
        self.ops(body, 2)?;
        writeln!(self.out, "  }}")
    }

    /// A function's own ops are at the depth 2.
    fn ops(&mut self, block: &'a Block, depth: usize) -> Result<()> {
        block.args.iter().for_each(|(value, ty)| self.define(*value, ty));
        block.ops.iter().try_for_each(|op| self.operation(op, depth))
    }

    fn operation(&mut self, op: &'a Operation, depth: usize) -> Result<()> {
        let (indent, named) = ("  ".repeat(depth), |value| format!("%{value}"));
        let results = joined(op.results.clone().map(named), ", ");
        let equals = if results.is_empty() { "" } else { " = " };
        let name =
            if depth == 2 && &*op.name == "stablehlo.return" { "func.return" } else { &op.name };
        let operands = joined(op.operands.iter().copied().map(named), ", ");
        write!(self.out, "{indent}{results}{equals}\"{name}\"({operands})")?;
        for (position, block) in op.regions.iter().enumerate() {
            writeln!(self.out, "{}{{", if position == 0 { " (" } else { ", " })?;
            if !block.args.is_empty() {
                let args = block.args.iter().map(|(value, own)| format!("%{value}: {}", ty(own)));
                writeln!(self.out, "{indent}^bb0({}):", joined(args, ", "))?;
            }
            self.ops(block, depth + 1)?;
            write!(
                self.out,
                "{indent}}}{}",
                if position + 1 == op.regions.len() { ")" } else { "" }
            )?;
        }
        self.attributes(op)?;
        let from = joined(op.operands.iter().filter_map(|&value| self.types[value]).map(ty), ", ");
        match &op.result_types[..] {
            [only] => write!(self.out, " : ({from}) -> {}", ty(only)),
            all => write!(self.out, " : ({from}) -> ({})", joined(all.iter().map(ty), ", ")),
        }?;
        op.results.clone().zip(&op.result_types).for_each(|(value, ty)| self.define(value, ty));
        match self.tree.locations.names(op.location).next() {
            Some(name) => writeln!(self.out, " loc({})", Attribute::string(name)),
            None => writeln!(self.out),
        }
    }

    fn attributes(&mut self, op: &Operation) -> Result<()> {
        // Releases differ on how many booleans a byte holds, so those are always listed.
        if let Some(Attribute::Dense(ty, values)) = op.attributes.get("value")
            && values.len() > MAX_LISTED
            && values.dtype() != Dtype::Pred
        {
            write!(self.out, " {{value = dense<\"0x")?;
            let mut digits = [0; 1 << 13];
            for chunk in values.bytes().chunks(digits.len() / 2) {
                let digits = &mut digits[..2 * chunk.len()];
                hex::encode_to_slice(chunk, digits).expect("a byte has two digits");
                self.out.write_all(digits)?;
            }
            return write!(self.out, "\"> : {ty}}}");
        }
        match &spelled(op)[..] {
            [] => Ok(()),
            all => write!(self.out, " {{{}}}", all.join(", ")),
        }
    }
}

fn ty(ty: &Type) -> String {
    let Some((tensor, bounds)) = ty.as_tensor().and_then(|own| Some((own, own.encoding.as_ref()?)))
    else {
        return ty.to_string();
    };
    let open = |sizes: String| sizes.replace("-1", "?");
    let dims = open(joined(tensor.dims.iter().flatten(), "x"));
    let bounds = open(joined(bounds.as_list().unwrap_or_default(), ", "));
    format!("tensor<{dims}x{}, #stablehlo.bounds<{bounds}>>", tensor.element)
}

/// The structure in which text has an op's axes: its attribute, its own name and its fields.
#[rustfmt::skip]
fn structure(op: &str) -> Option<(&'static str, &'static str, &'static [&'static str])> {
    Some(match op {
        "stablehlo.dot_general" => ("dot_dimension_numbers", "dot", &["lhs_batching_dimensions",
            "rhs_batching_dimensions", "lhs_contracting_dimensions", "rhs_contracting_dimensions"]),
        "stablehlo.gather" => ("dimension_numbers", "gather", &["offset_dims", "collapsed_slice_dims",
            "operand_batching_dims", "start_indices_batching_dims", "start_index_map", "index_vector_dim"]),
        "stablehlo.scatter" => ("scatter_dimension_numbers", "scatter", &["update_window_dims",
            "inserted_window_dims", "input_batching_dims", "scatter_indices_batching_dims",
            "scatter_dims_to_operand_dims", "index_vector_dim"]),
        _ => return None,
    })
}

/// The op's attributes, each as `name = value`.
fn spelled(op: &Operation) -> Vec<String> {
    let (mut flat, mut spelled) = (op.attributes.clone(), Vec::new());
    if let Some((attribute, name, fields)) = structure(&op.name) {
        let fields = fields.iter().filter_map(|field| Some((field, flat.remove(field)?)));
        let given = fields.filter(|(_, value)| value.as_list() != Some(&[]));
        let given = joined(given.map(|(field, value)| format!("{field} = {value}")), ", ");
        spelled.push(format!("{attribute} = #stablehlo.{name}<{given}>"));
    }
    if &*op.name == "stablehlo.convolution" {
        let input = roles(&mut flat, "input", [("batch", "b"), ("feature", "f")]);
        let kernel = roles(&mut flat, "kernel", [("input_feature", "i"), ("output_feature", "o")]);
        let output = roles(&mut flat, "output", [("batch", "b"), ("feature", "f")]);
        spelled
            .push(format!("dimension_numbers = #stablehlo.conv<[{input}]x[{kernel}]->[{output}]>"));
    }
    if let Some(handle) = flat.remove("channel_id").filter(|id| id.as_integer() != Some(0)) {
        // A collective's channel is between devices.
        let kind = flat.remove("channel_type").unwrap_or(Attribute::integer(1));
        spelled.push(format!(
            "channel_handle = #stablehlo.channel_handle<handle = {handle}, type = {kind}>"
        ));
    }
    let has_layouts =
        ["operand_layouts", "result_layouts"].iter().any(|own| !flat.list(own).is_empty());
    for (name, value) in &flat.0 {
        let is_implied = match &**name {
            "operand_layouts" | "result_layouts" => !has_layouts,
            "called_computations" | "layout" | "output_operand_aliases" => {
                value.as_list() == Some(&[])
            }
            "source_target_pairs" => op.attributes.get("channel_type").is_some(),
            // XLA knows the calls of its own ops only if they have none of these.
            "api_version" => value.as_integer() == Some(1),
            "backend_config" => value.as_str() == Some(""),
            "has_side_effect" => !flat.is_set(name),
            "compare_type" => value.as_str() == Some("NOTYPE"),
            // Its presence alone says that it holds.
            "use_global_device_ids" => !flat.is_set(name),
            _ => false,
        };
        if !is_implied {
            spelled.push(format!("{name} = {}", value_of(name, value)));
        }
    }
    spelled
}

/// Takes the attributes of one of a convolution's tensors, and lists what each axis is for.
fn roles(flat: &mut Dictionary, tensor: &str, letters: [(&str, &str); 2]) -> String {
    let spatial = format!("{tensor}_spatial_dimensions");
    let mut roles =
        Vec::from_iter(flat.integers(&spatial).into_iter().zip((0..).map(|n: u32| n.to_string())));
    flat.remove(&spatial);
    for (role, letter) in letters {
        let axis = flat.remove(&format!("{tensor}_{role}_dimension"));
        roles.extend(axis.and_then(|axis| Some((axis.as_integer()?, letter.to_owned()))));
    }
    roles.sort();
    joined(roles.into_iter().map(|(_, role)| role), ", ")
}

fn value_of(name: &str, value: &Attribute) -> String {
    let items = value.as_list().unwrap_or_default();
    let case = |cases, value: &Attribute| {
        format!("#stablehlo<{} {}>", enumeration(cases).name, value.as_str().unwrap_or_default())
    };
    let array = |element: &str| match items {
        [] => format!("array<{element}>"),
        _ => format!("array<{element}: {}>", joined(items, ", ")),
    };
    let dense = |value: &Attribute, ty: String| match value.as_list() {
        Some([]) => format!("dense<> : tensor<{ty}>"),
        _ => format!("dense<{value}> : tensor<{ty}>"),
    };
    let length = |value: &Attribute| value.as_list().map_or(0, <[_]>::len);
    match kind(name) {
        _ if name.contains('.') => value.to_string(),
        Kind::Bool if name == "use_global_device_ids" => "unit".to_owned(),
        Kind::Integer if is_narrow(name) || name == "api_version" => format!("{value} : i32"),
        Kind::Case(cases) => case(cases, value),
        Kind::List(Kind::Case(cases)) => {
            format!("[{}]", joined(items.iter().map(|own| case(cases, own)), ", "))
        }
        Kind::List(Kind::String) => {
            format!(
                "[{}]",
                joined(items.iter().filter_map(|own| Some(format!("@{}", own.as_str()?))), ", ")
            )
        }
        Kind::List(Kind::Alias) => {
            let fields = ["output_tuple_indices", "operand_index", "operand_tuple_indices"];
            let alias = |own: &Dictionary| {
                let fields =
                    fields.iter().filter_map(|name| Some(format!("{name} = {}", own.get(name)?)));
                format!("#stablehlo.output_operand_alias<{}>", joined(fields, ", "))
            };
            format!(
                "[{}]",
                joined(items.iter().filter_map(Attribute::as_dictionary).map(alias), ", ")
            )
        }
        Kind::List(Kind::Integer) => array("i64"),
        Kind::List(Kind::Bool) => array("i1"),
        Kind::List(Kind::List(_)) if name.ends_with("layouts") => {
            let layouts = items.iter().map(|own| dense(own, format!("{}xindex", length(own))));
            format!("[{}]", joined(layouts, ", "))
        }
        Kind::List(Kind::List(_)) => {
            dense(value, format!("{}x{}xi64", items.len(), items.first().map_or(2, length)))
        }
        _ => value.to_string(),
    }
}

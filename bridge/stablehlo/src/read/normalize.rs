//! Brings a syntax tree to the normal form, and checks what that form promises.

use std::mem::take;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_diagnostic::{Diagnostic, Result, bail, ensure, error};
use tpubridge_mlir::{self as mlir, Attribute, Block, Dictionary, Name, Operation, Type, ValueId};

use super::attributes::{self, sorted};
use super::schema::{self, Schema};
use super::{Function, Module};

const RETURN: &str = "stablehlo.return";

/// Fills `module`, which says only where the tree is from.
pub fn module(mut tree: mlir::Module, mut module: Module) -> Result<Module> {
    module.locations = take(&mut tree.locations);
    let mut ops = tree.ops;
    if let [only] = &mut ops[..]
        && &*only.name == "builtin.module"
    {
        module.attributes = sorted(take(&mut only.attributes));
        ops = only.regions.pop().unwrap_or_default().ops;
    }
    let (attributes, schemas, values) = Default::default();
    let mut walk = Walk { module: &module, attributes, schemas, values, value_count: 0 };
    let (mut functions, mut meshes, mut names) =
        (Vec::new(), Dictionary::default(), FxHashSet::default());
    for mut op in ops {
        let mut add = |op: &mut Operation| {
            let name = op.attributes.remove("sym_name");
            let name = name.as_ref().and_then(Attribute::as_str).map(Name::from);
            match (&*op.name, name.clone(), op.attributes.get("mesh")) {
                ("func.func" | "vhlo.func_v1", Some(name), _) => {
                    functions.push(walk.function(name, op)?)
                }
                ("sdy.mesh", Some(name), Some(mesh @ Attribute::Dictionary(_))) => {
                    meshes.0.push((name, mesh.clone()))
                }
                _ => bail!(
                    BadFile,
                    "`{}` stands where a function or a mesh must, with its name",
                    op.name
                ),
            }
            ensure!(
                names.insert(name.clone()),
                BadFile,
                "`@{}` is defined twice",
                name.unwrap_or_default()
            );
            Ok(())
        };
        add(&mut op).map_err(|error| locate(&module, &op, error))?;
    }
    ensure!(!functions.is_empty(), BadFile, "the module has no function");
    Ok(Module { functions, meshes, ..module })
}

fn locate(module: &Module, op: &Operation, mut error: Diagnostic) -> Diagnostic {
    if error.file.is_some() {
        return error;
    }
    let site = module.site(op);
    if site.line == 0 {
        error = error.note(format!("the op is at byte {} of the bytecode", op.offset));
    }
    if let Some(source) = module.source(op) {
        error = error.note(format!("it is from {}:{}", source.name, source.line));
    }
    error.at_line(site)
}

struct Walk<'a> {
    module: &'a Module,
    attributes: attributes::Normalizer,
    schemas: FxHashMap<Name, Option<&'static Schema>>,
    /// The number in its function of each of the tree's values.
    values: FxHashMap<ValueId, ValueId>,
    value_count: usize,
}

impl Walk<'_> {
    fn function(&mut self, name: Name, op: &mut Operation) -> Result<Function> {
        let mut attributes = take(&mut op.attributes);
        let Some(Attribute::Type(Type::Function(inputs, results))) =
            attributes.remove("function_type")
        else {
            bail!(BadFile, "`@{name}` has no type");
        };
        let body = op.regions.pop().filter(|body| !body.ops.is_empty() && op.regions.is_empty());
        let mut body = body.ok_or_else(|| error!(Unsupported, "`@{name}` has no body"))?;
        (self.values, self.value_count) = Default::default();
        self.block(&mut body, op.location)?;
        let returned = body.ops.last().map_or(0, |end| end.operands.len());
        ensure!(
            body.args.iter().map(|(_, ty)| ty).eq(&*inputs) && returned == results.len(),
            BadFile,
            "the body of `@{name}` does not have the arguments and results of its type"
        );
        let visibility = attributes.remove("sym_visibility");
        Ok(Function {
            is_public: visibility.is_none_or(|word| matches!(word.as_str(), Some("" | "public"))),
            arg_attributes: dictionaries(&mut attributes, "arg_attrs", inputs.len())?,
            result_attributes: dictionaries(&mut attributes, "res_attrs", results.len())?,
            attributes: sorted(attributes),
            result_types: results.to_vec(),
            value_count: self.value_count,
            name,
            body,
        })
    }

    fn define(&mut self, value: ValueId) -> ValueId {
        self.values.insert(value, self.value_count);
        self.value_count += 1;
        self.value_count - 1
    }

    fn block(&mut self, block: &mut Block, location: Option<usize>) -> Result<()> {
        for (value, _) in &mut block.args {
            *value = self.define(*value);
        }
        let count = block.ops.len();
        for (position, mut op) in take(&mut block.ops).into_iter().enumerate() {
            op.location = op.location.or(location);
            let is_kept = self
                .operation(&mut op, position + 1 == count)
                .map_err(|error| locate(self.module, &op, error))?;
            block.ops.extend(is_kept.then_some(op));
        }
        ensure!(
            block.ops.last().is_some_and(|end| &*end.name == RETURN),
            BadFile,
            "a region does not end with a return"
        );
        Ok(())
    }

    /// Returns whether the op stays.
    fn operation(&mut self, op: &mut Operation, is_last: bool) -> Result<bool> {
        for operand in &mut op.operands {
            let known = self.values.get(operand);
            *operand = *known
                .ok_or_else(|| error!(BadFile, "an operand comes from outside the function"))?;
        }
        let (named, count) = (op.results.len(), op.result_types.len());
        ensure!(named == count, BadFile, "the op has {count} results, but {named} are named");
        // An artifact casts between VHLO's types and the builtin ones, which are read as the same.
        if let ("builtin.unrealized_conversion_cast", &[operand], 1, Some(_)) =
            (&*op.name, &op.operands[..], count, self.module.version)
        {
            self.values.insert(op.results.start, operand);
            return Ok(false);
        }
        let schema =
            *self.schemas.entry(op.name.clone()).or_insert_with(|| schema::lookup(&op.name));
        let schema = schema.ok_or_else(|| unknown_op(&op.name))?;
        let found =
            [(op.operands.len(), "operands"), (count, "results"), (op.regions.len(), "regions")];
        for (wanted, (found, what)) in schema.counts.into_iter().zip(found) {
            let wanted = wanted.unwrap_or(found);
            ensure!(
                wanted == found,
                BadFile,
                "the {what} of `{}` must number {wanted}, not {found}",
                op.name
            );
        }
        ensure!(
            is_last || &*schema.name != RETURN,
            BadFile,
            "`{}` must be the last op of its block",
            op.name
        );
        self.attributes.normalize(op, schema)?;
        op.name = schema.name.clone();
        op.regions.iter_mut().try_for_each(|region| self.block(region, op.location))?;
        let first = self.value_count;
        op.results.clone().for_each(|value| _ = self.define(value));
        op.results = first..self.value_count;
        Ok(true)
    }
}

pub fn unknown_op(name: &str) -> Diagnostic {
    error!(Unsupported, "`{name}` is not among the ops of StableHLO that are read")
        .help("lower the module to StableHLO before it is exported")
        .suggest(name, schema::names())
}

/// Takes the list `name`, which is empty or has an item for each of `count` values.
fn dictionaries(
    attributes: &mut Dictionary,
    name: &str,
    count: usize,
) -> Result<Vec<Arc<Dictionary>>> {
    let list = attributes.remove(name).unwrap_or(Attribute::integers([]));
    let dictionary = |item: &Attribute| {
        if let Attribute::Dictionary(entries) = item { Some(entries.clone()) } else { None }
    };
    let found = match list.as_list() {
        Some([]) => Some(vec![Arc::default(); count]),
        Some(items) if items.len() == count => items.iter().map(dictionary).collect(),
        _ => None,
    };
    found.ok_or_else(|| error!(BadFile, "`{name}` must list {count} dictionaries"))
}

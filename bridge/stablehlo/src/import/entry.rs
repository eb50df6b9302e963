//! How a module is called.
//!
//! `main` takes a platform's index, if there is a choice, then tokens, then tensors. Tokens come
//! from the caller's own order of effects, and a tuple counts as the tensors in it.

use bytes::Bytes;
use memchr::memmem;
use tpubridge_diagnostic::{Result, error, listing};
use tpubridge_hlo::{Builder, Dtype, OpSharding, Shape, Tensor};
use tpubridge_mlir::{Block, Dictionary, Operation, Type};
use tpubridge_proto::v1::File;

use super::custom_call::{calls_lapack, has_effect};
use super::sharding::{core_count, stated};
use super::types::{dtype_of, is_token, tuple_items};
use super::walk::Importer;
use super::{Call, Surroundings};
use crate::read::{Function, Module};

pub struct Imported<'b> {
    pub results: Vec<Tensor<'b>>,
    /// The token that follows the module's effects, if it has any.
    pub token: Option<Tensor<'b>>,
}

/// Builds `module` on `args`, with its effects after `token`.
pub fn import<'b>(
    module: &Module,
    call: Call,
    args: &[Tensor<'b>],
    token: Tensor<'b>,
    surroundings: &dyn Surroundings<'b>,
) -> Result<Imported<'b>> {
    let (hlo, main) = (token.builder(), main_function(module)?);
    let types = || main.body.args.iter().map(|(_, ty)| ty);
    let wanted = leaves(types()).into_iter().filter(|ty| !is_token(ty)).collect::<Vec<_>>();
    let numbers: Vec<i64> =
        platform_index(module, call).into_iter().chain(call.sizes.iter().copied()).collect();
    let (count, given) = (wanted.len().saturating_sub(numbers.len()), args.len());
    require!(
        wanted.len() == numbers.len() + given,
        "the module takes {count} tensors, but gets {given}"
    );
    let number = |(&number, ty)| Ok(hlo.scalar(dtype_of(ty)?, number));
    let numbers = numbers.iter().zip(wanted).map(number).collect::<Result<Vec<_>>>()?;
    let mut tensors = numbers.iter().chain(args).copied();
    let args: Vec<Tensor> =
        types().filter_map(|ty| assemble(hlo, ty, token, &mut tensors)).collect();

    let mut importer = Importer::new(hlo, module, call, surroundings);
    importer.token = any_op(module, has_effect).then_some(token);
    let results = importer.inline(main, &args, None)?.into_iter().flat_map(flatten);
    let results = results.filter(|result| *result.shape() != Shape::Token).collect();
    Ok(Imported { results, token: importer.token })
}

/// Code for any platform gives the same values, so a module that lacks the target's is still taken.
/// The CPU plugin lacks LAPACK, which jaxlib brings itself, so it takes the TPU's code in its place.
fn platform_index(module: &Module, call: Call) -> Option<i64> {
    if call.platforms.len() < 2 {
        return None;
    }
    let wanted =
        if call.platform == "cpu" && any_op(module, calls_lapack) { "tpu" } else { call.platform };
    let index = |name| call.platforms.iter().position(|each| each.eq_ignore_ascii_case(name));
    Some(index(wanted).or(index(call.platform)).or(index("tpu")).unwrap_or(0) as i64)
}

fn main_function(module: &Module) -> Result<&Function> {
    let public: Vec<&Function> = module.functions.iter().filter(|each| each.is_public).collect();
    module.function("main").or(public.first().copied().filter(|_| public.len() == 1)).ok_or_else(
        || {
            error!(BadFile, "the module has no function `@main`")
                .note(format!(
                    "its public functions are {}",
                    listing(public.iter().map(|each| &each.name))
                ))
                .help("rename the one to compile")
        },
    )
}

fn any_op(module: &Module, test: fn(&Operation) -> bool) -> bool {
    fn within(block: &Block, test: fn(&Operation) -> bool) -> bool {
        block.ops.iter().any(|op| test(op) || op.regions.iter().any(|region| within(region, test)))
    }
    module.functions.iter().any(|function| within(&function.body, test))
}

fn leaves<'t>(types: impl IntoIterator<Item = &'t Type>) -> Vec<&'t Type> {
    types
        .into_iter()
        .flat_map(|ty| tuple_items(ty).map_or(vec![ty], |items| leaves(items.iter())))
        .collect()
}

fn assemble<'b>(
    hlo: &'b Builder,
    ty: &Type,
    token: Tensor<'b>,
    tensors: &mut dyn Iterator<Item = Tensor<'b>>,
) -> Option<Tensor<'b>> {
    match tuple_items(ty) {
        Some(items) => {
            let items = items.iter().map(|item| assemble(hlo, item, token, tensors));
            Some(hlo.tuple(&items.collect::<Option<Vec<_>>>()?))
        }
        None if is_token(ty) => Some(token),
        None => tensors.next(),
    }
}

pub fn flatten(value: Tensor) -> Vec<Tensor> {
    match value.shape() {
        Shape::Tuple(items) => value.elements(items.len()).into_iter().flat_map(flatten).collect(),
        _ => vec![value],
    }
}

/// The cores that the module in `content` is written for. One with no sharding is not read.
pub fn cores_of(content: &Bytes) -> Option<i64> {
    ["sdy", "mhlo.sharding"].iter().find_map(|word| memmem::find(content, word.as_bytes()))?;
    core_count(&Module::read(&File { name: String::new(), content: content.clone() }).ok()?)
}

/// What a module that is a whole model takes and returns.
pub struct Signature {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub replicas: i64,
    pub cores: i64,
}

/// An input or an output.
pub struct Port {
    /// Its position among the Python function's, of which `main` may lack those that are not used.
    pub position: usize,
    pub dtype: Dtype,
    /// `None` if the rank is open. An open size is -1.
    pub dims: Option<Vec<i64>>,
    pub sharding: Option<OpSharding>,
}

impl Signature {
    pub fn of(module: &Module) -> Result<Signature> {
        let main = main_function(module)?;
        let replicas = module.attributes.integer("mhlo.num_replicas").unwrap_or(1);
        let cores = core_count(module).unwrap_or(1);
        let ports = |values: Vec<(&Type, &Dictionary)>| -> Result<Vec<Port>> {
            let mut ports = Vec::new();
            for (whole, attributes) in values {
                for ty in leaves([whole]).into_iter().filter(|ty| !is_token(ty)) {
                    let sharding = match cores > 1 && tuple_items(whole).is_none() {
                        true => stated(module, attributes, 0, &[])?.map(|found| found.proto),
                        false => None,
                    };
                    let dims = ty.as_tensor().and_then(|tensor| tensor.dims.clone());
                    ports.push(Port {
                        position: ports.len(),
                        dtype: dtype_of(ty)?,
                        dims,
                        sharding,
                    });
                }
            }
            Ok(ports)
        };
        let has_index = module.export.as_ref().is_some_and(|export| export.platforms.len() > 1);
        let args = main.body.args.iter().zip(&main.arg_attributes).skip(usize::from(has_index));
        let mut inputs = ports(args.map(|((_, ty), own)| (ty, &**own)).collect())?;
        if let Some(export) = &module.export {
            inputs
                .iter_mut()
                .zip(&export.kept_inputs)
                .for_each(|(port, &kept)| port.position = kept);
        }
        let results = main.result_types.iter().zip(&main.result_attributes);
        let outputs = ports(results.map(|(ty, own)| (ty, &**own)).collect())?;
        Ok(Signature { inputs, outputs, replicas, cores })
    }
}

//! What can be said of a cluster's memory with no compiler.
//!
//! Arguments and results must be in HBM together, so their sum is a floor. An intermediate tensor is
//! only a hint: the compiler may fuse it away, or share it out among the cores.

use std::{cmp::Reverse, collections::HashSet, fmt::Display};

use bytesize::ByteSize;
use tpubridge_diagnostic::{Diagnostic, Result, Setting, error, help};
use tpubridge_proto::tensorflow::DataType;
use tpubridge_proto::v1;
use tpubridge_proto::v1::buffer::Origin;
use tpubridge_proto::xla::{HloModuleProto, ShapeProto};
use tpubridge_tensor::Dtype;

use crate::Target;
use crate::module::{self, Module, Tensor, node_name, site};
use crate::shape::{notation, unpadded_bytes};

pub(crate) const TENSORS_NAMED: usize = 5;
const BUFFERS_LISTED: usize = 20;

/// The largest tensor that a cluster computes. It travels from the process that read the HLO.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Intermediate {
    #[prost(message, optional, tag = "1")]
    node: Option<v1::NodeSite>,
    #[prost(message, optional, tag = "2")]
    shape: Option<ShapeProto>,
}

impl Intermediate {
    pub fn largest_of(module: &HloModuleProto) -> Intermediate {
        let computed = materialized(module).filter(|each| each.argument.is_none());
        let largest = computed.min_by_key(|each| Reverse(unpadded_bytes(each.shape)));
        largest.map_or_else(Default::default, |each| Intermediate {
            node: site(each.instruction),
            shape: Some(each.shape.clone()),
        })
    }

    /// A warning, if even an equal share of it is more than a core of `target` holds.
    pub fn warning(&self, target: &Target, cluster: &v1::Cluster) -> Option<Diagnostic> {
        let (shape, capacity) = (self.shape.as_ref()?, target.hbm_bytes()?);
        if unpadded_bytes(shape) / i64::from(cluster.num_cores_per_replica.max(1)) <= capacity {
            return None;
        }
        let (name, what, capacity) = (&cluster.name, takes(shape), size(capacity));
        let warning = error!(
            OutOfMemory,
            "cluster `{name}` may not fit {target}: an intermediate {what}, and a core has {capacity}"
        )
        .note("the compiler may still fuse it away, so only a compile can tell");
        Some(with_excess(self.node.iter().cloned().fold(warning, Diagnostic::at), None))
    }
}

/// Refuses a cluster whose arguments and results alone are more than a core of `target` holds.
pub fn check_memory(target: &Target, cluster: &v1::Cluster) -> Result<()> {
    target.hbm_bytes().map_or(Ok(()), |capacity| check_floor(cluster, capacity, target))
}

/// The bytes of the variables that a cluster only reads, and of its HLO, which holds its constants.
pub(crate) fn weight_bytes(cluster: &v1::Cluster) -> i64 {
    let is_weight = |arg: &&v1::Argument| arg.kind() == v1::ArgumentKind::Variable && !arg.updated;
    let shares = cluster.args.iter().filter(is_weight).map(|it| share(&it.r#type, &it.sharding));
    total(shares.map(|shape| unpadded_bytes(&shape)).chain([cluster.hlo.len() as i64]))
}

/// As [`check_memory`], for the `capacity` of any `place`.
pub fn check_floor(cluster: &v1::Cluster, capacity: i64, place: impl Display) -> Result<()> {
    let args =
        cluster.args.iter().map(|it| ("argument", &it.name, share(&it.r#type, &it.sharding)));
    let results =
        cluster.results.iter().map(|it| ("result", &it.name, share(&it.r#type, &it.sharding)));
    let mut tensors: Vec<_> = args.chain(results).collect();
    let needed = total(tensors.iter().map(|(_, _, shape)| unpadded_bytes(shape)));
    if needed <= capacity {
        return Ok(());
    }
    let mut refusal = error!(
        OutOfMemory,
        "cluster `{}` does not fit {place}: its arguments and results alone need {} of HBM on \
         each core, which is {} more than the {} there is",
        cluster.name,
        size(needed),
        size(needed - capacity),
        size(capacity)
    );
    tensors.sort_by_key(|(_, _, shape)| Reverse(unpadded_bytes(shape)));
    for (role, name, shape) in tensors.iter().take(TENSORS_NAMED) {
        refusal = refusal.note(format!("{role} `{name}`: {}", takes(shape)));
    }
    Err(with_excess(refusal, Some(needed - capacity)))
}

/// The figures of an executable, as far as they are known before compiling: no padding, no
/// temporaries, and the largest tensors of the HLO before sharding and fusion.
pub fn figures(target: &Target, cluster: &v1::Cluster) -> v1::Executable {
    let bytes = |tensor, sharding| unpadded_bytes(&share(tensor, sharding));
    let argument_sizes: Vec<_> =
        cluster.args.iter().map(|arg| bytes(&arg.r#type, &arg.sharding)).collect();
    let argument_bytes = total(argument_sizes.iter().copied());
    let output_bytes = total(cluster.results.iter().map(|it| bytes(&it.r#type, &it.sharding)));
    let memory = v1::Memory {
        argument_bytes,
        output_bytes,
        peak_bytes: argument_bytes.saturating_add(output_bytes),
        capacity_bytes: target.hbm_bytes().unwrap_or(0),
        ..Default::default()
    };
    let buffer = |Tensor { argument, instruction, shape }| v1::Buffer {
        layout: bare_notation(shape),
        bytes: unpadded_bytes(shape),
        unpadded_bytes: unpadded_bytes(shape),
        origin: Some(match argument {
            Some(position) => Origin::Argument(position as i32),
            None => Origin::InstructionId(instruction.id),
        }),
    };
    let Module(module) = Module::lowered(cluster);
    let largest_buffers = largest_tensors(&module).take(BUFFERS_LISTED).map(buffer).collect();
    v1::Executable { memory: Some(memory), argument_sizes, largest_buffers, ..Default::default() }
}

/// The largest tensor of each argument and node, in descending order.
pub(crate) fn largest_tensors(module: &HloModuleProto) -> impl Iterator<Item = Tensor<'_>> {
    let mut tensors: Vec<_> = materialized(module).collect();
    tensors.sort_by_cached_key(|each| Reverse(unpadded_bytes(each.shape)));
    let mut seen = HashSet::new();
    tensors
        .into_iter()
        .filter(move |each| seen.insert((each.argument, node_name(each.instruction))))
}

/// The tensors of a module that is not yet optimized, less those that compilers rarely store.
fn materialized(module: &HloModuleProto) -> impl Iterator<Item = Tensor<'_>> {
    const FREE: [&str; 3] = ["broadcast", "iota", "reshape"];
    module::tensors(module).filter(|each| !FREE.contains(&each.instruction.opcode.as_str()))
}

/// Completes a diagnostic about memory with the ways out.
pub(crate) fn with_excess(problem: Diagnostic, excess_bytes: Option<i64>) -> Diagnostic {
    let otherwise = "shard the largest tensors over more cores, or choose a target with more HBM";
    let problem = problem.help(help![
        "use a smaller batch (",
        Setting::Fit,
        " finds the largest), ",
        otherwise
    ]);
    v1::Diagnostic { excess_bytes, ..problem.into() }.into()
}

/// `f32[8,128] takes 4.0 KiB`
pub(crate) fn takes(shape: &ShapeProto) -> String {
    format!("{} takes {}", bare_notation(shape), size(unpadded_bytes(shape)))
}

fn bare_notation(shape: &ShapeProto) -> String {
    notation(&ShapeProto { layout: None, ..shape.clone() })
}

/// What one core holds of an argument or a result.
fn share(tensor: &Option<v1::TensorType>, sharding: &Option<v1::Sharding>) -> ShapeProto {
    let Some(tensor) = tensor else { return ShapeProto::default() };
    let dtype = DataType::from_str_name(&tensor.dtype).and_then(Dtype::from_tensorflow);
    ShapeProto {
        element_type: dtype.map_or(0, Dtype::to_xla),
        dimensions: sharding.as_ref().map_or(&tensor.shape, |each| &each.core_shape).clone(),
        ..Default::default()
    }
}

fn total(sizes: impl Iterator<Item = i64>) -> i64 {
    sizes.fold(0, i64::saturating_add)
}

fn size(bytes: i64) -> ByteSize {
    ByteSize(bytes as u64)
}

//! StableHLO's twin of each HLO instruction.

use tpubridge_diagnostic::{Result, ensure};
use tpubridge_hlo::{
    Binary, Channel, Convolution, HostChannel, IndexMap, Instruction, Operation, Precision,
    ReplicaGroups, Shape, Unary, WindowDim,
};
use tpubridge_mlir::{Attribute, ValueId};
use tpubridge_tensor::{Dtype, Literal};

use super::custom_call::{frontend_attributes, xla_op};
use super::function::{Attributes, Values, Writer, leaves};
use super::vhlo::since;

/// The kinds of channel.
const DEVICE_TO_HOST: i64 = 2;
const HOST_TO_DEVICE: i64 = 3;

/// Attributes, from values that have one natural form.
macro_rules! attributes {
    ($($name:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($name), $crate::write::ops::AsAttribute::attribute(&$value))),*]
    };
}
pub(super) use attributes;

pub trait AsAttribute {
    fn attribute(&self) -> Attribute;
}

macro_rules! as_attribute {
    ($($ty:ty: $value:ident => $attribute:expr;)*) => {$(
        impl AsAttribute for $ty {
            fn attribute(&self) -> Attribute {
                let $value = self;
                $attribute
            }
        }
    )*};
}

as_attribute! {
    bool: flag => Attribute::Bool(*flag);
    i32: number => Attribute::integer((*number).into());
    i64: number => Attribute::integer(*number);
    usize: axis => Attribute::integer(*axis as i64);
    str: text => Attribute::string(text);
    [i64; 2]: pair => Attribute::integers(*pair);
    Attribute: attribute => attribute.clone();
    Precision: both => vec![both.name(); 2].attribute();
    ReplicaGroups: groups => Attribute::List(groups.rows().map(|row| row.attribute()).collect());
}

impl<T: AsAttribute + ?Sized> AsAttribute for &T {
    fn attribute(&self) -> Attribute {
        T::attribute(self)
    }
}

impl<T: AsAttribute> AsAttribute for [T] {
    fn attribute(&self) -> Attribute {
        Attribute::List(self.iter().map(T::attribute).collect())
    }
}

impl<T: AsAttribute> AsAttribute for Vec<T> {
    fn attribute(&self) -> Attribute {
        self[..].attribute()
    }
}

/// One field of each item.
fn each<T, F>(items: &[T], field: impl Fn(&T) -> F) -> Vec<F> {
    items.iter().map(field).collect()
}

impl Writer<'_> {
    /// `all` are the instructions of its computation, and `values` those of the earlier ones.
    pub fn instruction(
        &mut self,
        instruction: &Instruction,
        all: &[Instruction],
        values: &[Values],
    ) -> Result<Values> {
        use Operation as Hlo;
        let (operation, shape) = (&*instruction.operation, &*instruction.shape);
        let operand_shape = |index: usize| &*all[instruction.operands[index]].shape;
        let groups = each(&instruction.operands, |&at| &values[at]);
        let mut operands: Values = groups.iter().copied().flatten().copied().collect();
        let mut types = leaves(shape);
        let (name, attributes) = match operation {
            Hlo::Invalid | Hlo::Within(..) | Hlo::Parameter | Hlo::Element(_) => {
                unreachable!("{operation:?} is no op")
            }
            // The start of a transfer stands for all of it.
            Hlo::Tuple | Hlo::SendDone(_) | Hlo::RecvDone(_) => return Ok(operands),
            Hlo::While => return self.while_loop(instruction, &operands),
            Hlo::Conditional => return self.conditional(instruction, &groups),
            Hlo::Constant(value) => return Ok(vec![self.constant(value)?]),
            Hlo::Iota(axis) => ("iota", attributes![iota_dimension: axis]),

            Hlo::Unary(Unary::Erf) => ("custom_call", xla_op("mhlo.erf")),
            Hlo::Unary(Unary::Tan) if self.target < since::TAN => {
                ("custom_call", xla_op("mhlo.tan"))
            }
            Hlo::Unary(op) => return self.elementwise(op.name(), &operands, shape),
            Hlo::Binary(op @ (Binary::Maximum | Binary::Minimum)) => {
                return Ok(vec![self.extremum(op.name(), instruction, all, &operands)?]);
            }
            Hlo::Binary(op) => return self.elementwise(op.name(), &operands, shape),
            &Hlo::Compare { direction, total_order } => {
                let is_float = matches!(operand_shape(0), Shape::Array(own, _) if own.is_float());
                let order = if total_order && is_float { "TOTALORDER" } else { "NOTYPE" };
                (
                    "compare",
                    attributes![comparison_direction: direction.name(), compare_type: order],
                )
            }
            Hlo::Select => ("select", attributes![]),
            Hlo::Convert => ("convert", attributes![]),
            Hlo::Bitcast => ("bitcast_convert", attributes![]),
            Hlo::ReducePrecision(exponent, mantissa) => {
                ("reduce_precision", attributes![exponent_bits: exponent, mantissa_bits: mantissa])
            }

            Hlo::Reshape => ("reshape", attributes![]),
            Hlo::Broadcast(axes) => ("broadcast_in_dim", attributes![broadcast_dimensions: axes]),
            Hlo::Transpose(order) => ("transpose", attributes![permutation: order]),
            Hlo::Reverse(axes) => ("reverse", attributes![dimensions: axes]),
            Hlo::Slice(ranges) => ("slice", slice(ranges)),
            Hlo::Pad(padding) => (
                "pad",
                attributes![
                    edge_padding_low: each(padding, |own| own.low),
                    edge_padding_high: each(padding, |own| own.high),
                    interior_padding: each(padding, |own| own.interior),
                ],
            ),
            Hlo::Concatenate(axis) => ("concatenate", attributes![dimension: axis]),
            Hlo::DynamicSlice => ("dynamic_slice", attributes![slice_sizes: shape.dims()]),
            Hlo::DynamicUpdateSlice => ("dynamic_update_slice", attributes![]),
            Hlo::Gather(map, sizes) => {
                let map = self.index_map(map, &mut operands[1], operand_shape(1))?;
                ("gather", gather(&map, sizes))
            }
            Hlo::Scatter(map) => {
                let at = operands.len() / 2;
                ("scatter", scatter(&self.index_map(map, &mut operands[at], operand_shape(at))?))
            }
            &Hlo::SetDimensionSize(axis) => {
                types = vec![self.bounded(operands[0], axis, shape.dims()[axis])];
                ("set_dimension_size", attributes![dimension: axis])
            }

            Hlo::Dot(axes, precision) => (
                "dot_general",
                attributes![
                    lhs_batching_dimensions: axes.batch[0],
                    rhs_batching_dimensions: axes.batch[1],
                    lhs_contracting_dimensions: axes.contracted[0],
                    rhs_contracting_dimensions: axes.contracted[1],
                    precision_config: precision,
                ],
            ),
            Hlo::Convolution(own) => ("convolution", convolution(own)),
            Hlo::Fft(kind, lengths) => {
                ("fft", attributes![fft_type: kind.name(), fft_length: lengths])
            }
            Hlo::Cholesky => ("cholesky", attributes![lower: true]),
            Hlo::TriangularSolve(how) => (
                "triangular_solve",
                attributes![
                    left_side: how.left_side,
                    lower: how.lower,
                    unit_diagonal: how.unit_diagonal,
                    transpose_a: how.transpose.name(),
                ],
            ),

            Hlo::Map => ("map", attributes![dimensions: Vec::from_iter(0..shape.dims().len())]),
            Hlo::Reduce(axes) => ("reduce", attributes![dimensions: axes]),
            Hlo::ReduceWindow(dims) => {
                let dilations = attributes![
                    base_dilations: each(dims, |own| own.base_dilation),
                    window_dilations: each(dims, |own| own.window_dilation),
                ];
                ("reduce_window", [window(dims), dilations].concat())
            }
            Hlo::SelectAndScatter(dims) => {
                let is_dense =
                    dims.iter().all(|own| own.base_dilation == 1 && own.window_dilation == 1);
                ensure!(is_dense, Unsupported, "StableHLO's `select_and_scatter` has no dilations");
                ("select_and_scatter", window(dims))
            }
            Hlo::Sort { axis, stable } => ("sort", attributes![dimension: axis, is_stable: stable]),
            &Hlo::TopK(count) => return self.top_k(operands[0], operand_shape(0), count),

            Hlo::OptimizationBarrier => ("optimization_barrier", attributes![]),
            Hlo::CustomCall(call) => return self.custom_call(call, instruction, all, &operands),
            Hlo::RngUniform | Hlo::RngNormal => {
                operands.push(self.constant(&Literal::vector(Dtype::S64, shape.dims().to_vec()))?);
                let kind = if let Hlo::RngNormal = operation { "NORMAL" } else { "UNIFORM" };
                ("rng", attributes![rng_distribution: kind])
            }
            Hlo::RngBits(kind) => ("rng_bit_generator", attributes![rng_algorithm: kind.name()]),

            Hlo::ReplicaId => ("replica_id", attributes![]),
            Hlo::PartitionId => ("partition_id", attributes![]),
            Hlo::AllReduce(groups, channel) => ("all_reduce", across(groups, channel, Vec::new())),
            Hlo::AllGather(groups, axis, channel) => {
                ("all_gather", across(groups, channel, attributes![all_gather_dim: axis]))
            }
            Hlo::ReduceScatter(groups, axis, channel) => {
                ("reduce_scatter", across(groups, channel, attributes![scatter_dimension: axis]))
            }
            Hlo::AllToAll(groups, axis, channel) => (
                "all_to_all",
                attributes![
                    replica_groups: groups,
                    split_dimension: axis,
                    concat_dimension: axis,
                    split_count: groups.size,
                    channel_id: channel.id,
                ],
            ),
            Hlo::CollectiveBroadcast(groups, channel) => (
                "collective_broadcast",
                attributes![replica_groups: groups, channel_id: channel.id],
            ),
            Hlo::CollectivePermute(pairs, channel) => (
                "collective_permute",
                attributes![source_target_pairs: pairs, channel_id: channel.id],
            ),

            Hlo::AfterAll => ("after_all", attributes![]),
            Hlo::Infeed => ("infeed", attributes![]),
            Hlo::Outfeed => ("outfeed", attributes![]),
            Hlo::Send(channel) => {
                types = leaves(&Shape::Token);
                ("send", transfer(channel, DEVICE_TO_HOST))
            }
            Hlo::Recv(channel) => {
                // Between the data and the token, HLO has the transfer's number.
                types.remove(types.len() - 2);
                ("recv", transfer(channel, HOST_TO_DEVICE))
            }
        };
        // A runtime tells a collective's kind from a reducer of one op. The partitioner makes
        // collectives of other reductions.
        let is_collective = matches!(operation, Hlo::AllReduce(..) | Hlo::ReduceScatter(..));
        let kept_plain =
            std::mem::replace(&mut self.keeps_plain, is_collective || self.is_partitioned);
        let regions = instruction.called.iter().map(|&called| self.function_region(called));
        let regions = regions.collect::<Result<_>>()?;
        self.keeps_plain = kept_plain;
        self.add(name, &operands, types, attributes, regions)
    }

    fn elementwise(&mut self, opcode: &str, operands: &[ValueId], shape: &Shape) -> Result<Values> {
        self.add(&opcode.replace('-', "_"), operands, leaves(shape), Vec::new(), Vec::new())
    }
}

pub fn slice(ranges: &[[i64; 3]]) -> Attributes {
    let part = |part: usize| each(ranges, |range| range[part]);
    attributes![start_indices: part(0), limit_indices: part(1), strides: part(2)]
}

fn gather(map: &IndexMap, sizes: &[i64]) -> Attributes {
    attributes![
        offset_dims: map.window_axes,
        collapsed_slice_dims: map.collapsed,
        start_index_map: map.indexed,
        operand_batching_dims: map.operand_batch,
        start_indices_batching_dims: map.indices_batch,
        index_vector_dim: map.vector_axis,
        slice_sizes: sizes,
    ]
}

fn scatter(map: &IndexMap) -> Attributes {
    attributes![
        update_window_dims: map.window_axes,
        inserted_window_dims: map.collapsed,
        scatter_dims_to_operand_dims: map.indexed,
        input_batching_dims: map.operand_batch,
        scatter_indices_batching_dims: map.indices_batch,
        index_vector_dim: map.vector_axis,
    ]
}

fn window(dims: &[WindowDim]) -> Attributes {
    attributes![
        window_dimensions: each(dims, |own| own.size),
        window_strides: each(dims, |own| own.stride),
        padding: each(dims, |own| [own.low, own.high]),
    ]
}

fn convolution(convolution: &Convolution) -> Attributes {
    let Convolution { input, kernel, output, window, .. } = convolution;
    attributes![
        input_batch_dimension: input.outer,
        input_feature_dimension: input.inner,
        input_spatial_dimensions: input.spatial,
        kernel_output_feature_dimension: kernel.outer,
        kernel_input_feature_dimension: kernel.inner,
        kernel_spatial_dimensions: kernel.spatial,
        output_batch_dimension: output.outer,
        output_feature_dimension: output.inner,
        output_spatial_dimensions: output.spatial,
        window_strides: each(window, |own| own.stride),
        padding: each(window, |own| [own.low, own.high]),
        lhs_dilation: each(window, |own| own.base_dilation),
        rhs_dilation: each(window, |own| own.window_dilation),
        window_reversal: each(window, |own| own.reversed),
        feature_group_count: convolution.feature_groups,
        batch_group_count: convolution.batch_groups,
        precision_config: convolution.precision,
    ]
}

/// The attributes of a collective that may span cores as well as replicas.
fn across(groups: &ReplicaGroups, channel: &Channel, own: Attributes) -> Attributes {
    let whom = attributes![
        replica_groups: groups,
        channel_id: channel.id,
        use_global_device_ids: channel.global_ids,
    ];
    [whom, own].concat()
}

fn transfer(channel: &HostChannel, kind: i64) -> Attributes {
    let mut attributes =
        attributes![channel_id: channel.id, channel_type: kind, is_host_transfer: true];
    attributes.push(frontend_attributes(&channel.attributes));
    attributes
}

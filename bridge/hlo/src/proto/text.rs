//! HLO as text, in XLA's own notation.

use std::fmt::Write;

use rustc_hash::FxHashMap;
use tpubridge_proto::xla::op_sharding::Type;
use tpubridge_proto::xla::{
    HloInstructionProto, HloModuleProto, LiteralProto, OpSharding, PrimitiveType, ShapeProto,
    Window, WindowDimension,
};

use crate::shape::joined;
use crate::{Convolution, ConvolutionAxes, Dtype, Literal};

/// Prints a module for people to read. Layouts, and the values of large constants, are left out.
pub fn to_text(module: &HloModuleProto) -> String {
    let called = module.computations.iter().map(|each| (each.id, each.name.as_str())).collect();
    let mut text = format!("HloModule {}\n", module.name);
    for computation in &module.computations {
        let names: FxHashMap<i64, &str> =
            computation.instructions.iter().map(|each| (each.id, each.name.as_str())).collect();
        let entry = if computation.id == module.entry_computation_id { "ENTRY " } else { "" };
        let _ = writeln!(text, "\n{entry}{} {{", computation.name);
        for each in &computation.instructions {
            let root = if each.id == computation.root_id { "ROOT " } else { "" };
            let operands = match &each.literal {
                Some(literal) => constant(literal).unwrap_or_else(|| "{...}".to_owned()),
                None if each.opcode == "parameter" => each.parameter_number.to_string(),
                None => joined(each.operand_ids.iter().filter_map(|id| names.get(id)), ", "),
            };
            let shape = each.shape.as_ref().map(shape).unwrap_or_default();
            let _ = write!(text, "  {root}{} = {shape} {}({operands})", each.name, each.opcode);
            for (name, value) in attributes(each, &called) {
                let _ = write!(text, ", {name}={value}");
            }
            text.push('\n');
        }
        text.push_str("}\n");
    }
    text
}

fn shape(proto: &ShapeProto) -> String {
    if proto.element_type() == PrimitiveType::Tuple {
        return format!("({})", joined(proto.tuple_shapes.iter().map(shape), ", "));
    }
    let dims = proto.dimensions.iter().enumerate().map(|(axis, size)| {
        let bounded = proto.is_dynamic_dimension.get(axis) == Some(&true);
        format!("{}{size}", if bounded { "<=" } else { "" })
    });
    let name = Dtype::from_xla(proto.element_type).map_or("token", Dtype::name);
    format!("{name}[{}]", joined(dims, ","))
}

fn constant(proto: &LiteralProto) -> Option<String> {
    let shape = proto.shape.as_ref().filter(|s| matches!(s.dimensions[..], [] | [0..=16]))?;
    let dtype = Dtype::from_xla(shape.element_type)?;
    let literal = match dtype {
        Dtype::S32 => Literal::vector(dtype, proto.s32s.iter().copied()),
        Dtype::S64 => Literal::vector(dtype, proto.s64s.iter().copied()),
        Dtype::U32 => Literal::vector(dtype, proto.u32s.iter().copied()),
        Dtype::U64 => Literal::vector(dtype, proto.u64s.iter().copied()),
        _ => {
            let LiteralProto { preds, s8s, s16s, u8s, u16s, f16s, bf16s, f32s, f64s, .. } = proto;
            let fields =
                [preds, s8s, s16s, u8s, u16s, f16s, bf16s, f32s, f64s, &proto.c64s, &proto.c128s];
            let bytes = fields.into_iter().find(|bytes| !bytes.is_empty()).unwrap_or(preds);
            Literal::from_bytes(dtype, &shape.dimensions, bytes.clone())?
        }
    };
    Some(if shape.dimensions.is_empty() {
        joined(literal.iter(), "")
    } else {
        braced(literal.iter())
    })
}

fn braced(items: impl IntoIterator<Item: std::fmt::Display>) -> String {
    format!("{{{}}}", joined(items, ","))
}

fn attributes(
    proto: &HloInstructionProto,
    computations: &FxHashMap<i64, &str>,
) -> Vec<(&'static str, String)> {
    let mut all = Vec::new();
    let mut lists = vec![
        ("dynamic_slice_sizes", &proto.dynamic_slice_sizes),
        ("fft_length", &proto.fft_length),
    ];
    let called = proto.called_computation_ids.iter().filter_map(|id| computations.get(id));
    let roles: &[&str] = match proto.opcode.as_str() {
        "while" => &["body", "condition"],
        "select-and-scatter" => &["select", "scatter"],
        "conditional" => &[],
        _ => &["to_apply"],
    };
    match proto.opcode.as_str() {
        "iota" => all.push(("iota_dimension", joined(&proto.dimensions, ""))),
        "broadcast" | "reduce" => all.push(("dimensions", braced(&proto.dimensions))),
        "get-tuple-element" => all.push(("index", proto.tuple_index.to_string())),
        "conditional" => all.push(("branch_computations", braced(called.clone()))),
        "compare" => all.push(("direction", proto.comparison_direction.clone())),
        "custom-call" => {
            all.push(("custom_call_target", format!("{:?}", proto.custom_call_target)))
        }
        "topk" => all.push(("k", proto.k.to_string())),
        "fft" => all.push(("fft_type", proto.fft_type().as_str_name().to_owned())),
        "slice" => {
            let ranges = proto.slice_dimensions.iter();
            let ranges = ranges.map(|r| format!("[{}:{}:{}]", r.start, r.limit, r.stride));
            all.push(("slice", braced(ranges)));
        }
        _ => lists.push(("dimensions", &proto.dimensions)),
    }
    if let Some(dot) = &proto.dot_dimension_numbers {
        lists.push(("lhs_batch_dims", &dot.lhs_batch_dimensions));
        lists.push(("lhs_contracting_dims", &dot.lhs_contracting_dimensions));
        lists.push(("rhs_batch_dims", &dot.rhs_batch_dimensions));
        lists.push(("rhs_contracting_dims", &dot.rhs_contracting_dimensions));
    }
    if let Some(gather) = &proto.gather_dimension_numbers {
        lists.push(("offset_dims", &gather.offset_dims));
        lists.push(("collapsed_slice_dims", &gather.collapsed_slice_dims));
        lists.push(("start_index_map", &gather.start_index_map));
        lists.push(("operand_batching_dims", &gather.operand_batching_dims));
        lists.push(("slice_sizes", &proto.gather_slice_sizes));
        all.push(("index_vector_dim", gather.index_vector_dim.to_string()));
    }
    if let Some(scatter) = &proto.scatter_dimension_numbers {
        lists.push(("update_window_dims", &scatter.update_window_dims));
        lists.push(("inserted_window_dims", &scatter.inserted_window_dims));
        lists.push(("scatter_dims_to_operand_dims", &scatter.scatter_dims_to_operand_dims));
        all.push(("index_vector_dim", scatter.index_vector_dim.to_string()));
    }
    lists.retain(|(_, list)| !list.is_empty());
    all.extend(lists.into_iter().map(|(name, list)| (name, braced(list))));
    if let Some(padding) = &proto.padding_config {
        let axes = padding.dimensions.iter();
        let axes = axes.map(|p| {
            format!("{}_{}_{}", p.edge_padding_low, p.edge_padding_high, p.interior_padding)
        });
        all.push(("padding", joined(axes, "x")));
    }
    all.extend(proto.window.as_ref().map(|each| ("window", window(each))));
    let axes = proto.convolution_dimension_numbers.clone();
    all.extend(axes.map(|axes| ("dim_labels", labels(axes.into()))));
    let counts = [
        ("feature_group_count", proto.feature_group_count, 1),
        ("batch_group_count", proto.batch_group_count, 1),
        ("channel_id", proto.channel_id, 0),
    ];
    all.extend(
        counts.iter().filter(|(_, n, usual)| n > usual).map(|(name, n, _)| (*name, n.to_string())),
    );
    if !proto.comparison_type.is_empty() {
        all.push(("type", proto.comparison_type.clone()));
    }
    if !proto.replica_groups.is_empty() {
        let groups = proto.replica_groups.iter().map(|group| braced(&group.replica_ids));
        all.push(("replica_groups", braced(groups)));
    }
    all.extend(roles.iter().zip(called).map(|(role, name)| (*role, name.to_string())));
    all.extend(proto.sharding.as_ref().map(|each| ("sharding", sharding(each))));
    let origin = proto.metadata.as_ref().filter(|origin| !origin.op_name.is_empty());
    all.extend(origin.map(|origin| ("metadata", format!("{{op_name={:?}}}", origin.op_name))));
    all
}

fn window(window: &Window) -> String {
    let field =
        |show: fn(&WindowDimension) -> String| joined(window.dimensions.iter().map(show), "x");
    format!(
        "{{size={} stride={} pad={} lhs_dilate={} rhs_dilate={}}}",
        field(|dim| dim.size.to_string()),
        field(|dim| dim.stride.to_string()),
        field(|dim| format!("{}_{}", dim.padding_low, dim.padding_high)),
        field(|dim| dim.base_dilation.to_string()),
        field(|dim| dim.window_dilation.to_string()),
    )
}

fn labels(Convolution { input, kernel, output, .. }: Convolution) -> String {
    let spell = |own: ConvolutionAxes, outer: char, inner: char| {
        let letters = [(own.outer, outer), (own.inner, inner)];
        let mut axes: Vec<_> = own.spatial.into_iter().zip('0'..).chain(letters).collect();
        axes.sort_unstable();
        axes.into_iter().map(|(_, letter)| letter).collect::<String>()
    };
    format!("{}_{}->{}", spell(input, 'b', 'f'), spell(kernel, 'o', 'i'), spell(output, 'b', 'f'))
}

fn sharding(proto: &OpSharding) -> String {
    let devices = joined(&proto.tile_assignment_devices, ",");
    match proto.r#type() {
        Type::Tuple => braced(proto.tuple_shardings.iter().map(sharding)),
        Type::Maximal => format!("{{maximal device={devices}}}"),
        Type::Other => {
            let copies =
                if proto.replicate_on_last_tile_dim { " last_tile_dim_replicate" } else { "" };
            format!(
                "{{devices=[{}]{devices}{copies}}}",
                joined(&proto.tile_assignment_dimensions, ",")
            )
        }
        other => format!("{{{}}}", other.as_str_name().to_lowercase()),
    }
}

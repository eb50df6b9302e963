//! Shardings, in the text that GSPMD reads.

use tpubridge_hlo::OpSharding;
use tpubridge_mlir::{Attribute, Name};
use tpubridge_proto::xla::op_sharding::Type;

use super::text::joined;

pub fn attribute(sharding: &OpSharding) -> (Name, Attribute) {
    ("mhlo.sharding".into(), Attribute::string(&text(sharding)))
}

fn text(sharding: &OpSharding) -> String {
    let word = |kind: Type| kind.as_str_name().to_lowercase();
    let devices = joined(&sharding.tile_assignment_devices, ",");
    let inside = match sharding.r#type() {
        Type::Tuple => joined(sharding.tuple_shardings.iter().map(text), ", "),
        Type::Maximal => format!("maximal device={devices}"),
        Type::Other => {
            let mut text =
                format!("devices=[{}]", joined(&sharding.tile_assignment_dimensions, ","));
            text += &match &sharding.iota_reshape_dims[..] {
                [] => devices,
                grid => {
                    format!(
                        "<=[{}]T({})",
                        joined(grid, ","),
                        joined(&sharding.iota_transpose_perm, ",")
                    )
                }
            };
            if sharding.replicate_on_last_tile_dim {
                text += " last_tile_dim_replicate";
            } else if !sharding.last_tile_dims.is_empty() {
                let kinds = joined(sharding.last_tile_dims().map(word), ", ");
                text += &format!(" last_tile_dims={{{kinds}}}");
            }
            text
        }
        other => word(other),
    };
    format!("{{{inside}}}")
}

//! Reading and writing parts of variables.

use crate::ops::array::{CLAMPS, SKIPS, positions, scatter_nd, scatter_rows, strided_window};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("ResourceGather", |op| {
        let batch_dims = op.attr("batch_dims")?;
        let params = Bounded::from(op.read("resource")?);
        Ok(params.gather(&op.bounded("indices")?, batch_dims, batch_dims)?.into())
    })
    .limits(CLAMPS);
    ops.add("ResourceGatherNd", |op| {
        Ok(Bounded::from(op.read("resource")?).gather_nd(&op.bounded("indices")?)?.into())
    })
    .limits(CLAMPS);
    for (by_row, by_position, combine) in [
        ("ResourceScatterUpdate", Some("ResourceScatterNdUpdate"), None),
        ("ResourceScatterAdd", Some("ResourceScatterNdAdd"), Some(Binary::Add)),
        ("ResourceScatterSub", Some("ResourceScatterNdSub"), Some(Binary::Subtract)),
        ("ResourceScatterMax", Some("ResourceScatterNdMax"), Some(Binary::Maximum)),
        ("ResourceScatterMin", Some("ResourceScatterNdMin"), Some(Binary::Minimum)),
        ("ResourceScatterMul", None, Some(Binary::Multiply)),
        ("ResourceScatterDiv", None, Some(Binary::Divide)),
    ] {
        ops.add(by_row, move |op| update_rows(op, combine)).limits(SKIPS);
        if let Some(name) = by_position {
            ops.add(name, move |op| update_positions(op, combine)).limits(SKIPS);
        }
    }
    ops.add("ResourceStridedSliceAssign", |op| {
        let old = op.read("ref")?;
        let new = strided_window(op, &old.into())?.write(old, op.bounded("value")?)?;
        Ok(op.write("ref", new)?.into())
    });
}

/// A scalar update serves every element of the rows.
fn update_rows(op: &Op, combine: Option<Binary>) -> Lowered {
    let (old, indices) = (op.read("resource")?, op.bounded("indices")?);
    require!(old.rank() > 0, "the variable is a scalar, and so has no rows");
    let mut updates = op.bounded("updates")?;
    if updates.rank() == 0 {
        updates =
            updates.broadcast_to(&[&indices.sizes[..], &Bounded::from(old).sizes[1..]].concat());
    }
    Ok(op.write("resource", scatter_rows(old, indices, updates, combine)?)?.into())
}

fn update_positions(op: &Op, combine: Option<Binary>) -> Lowered {
    let new = scatter_nd(op.read("ref")?, positions(op)?, op.bounded("updates")?, combine)?;
    Ok(op.write("ref", new)?.into())
}

//! XLA's shapes: how they are written, and how much memory they take.

use std::fmt::Write;

use tpubridge_proto::xla::{PrimitiveType, ShapeProto};
use tpubridge_tensor::Dtype;

/// The leaves of a shape.
pub fn arrays(shape: &ShapeProto) -> Vec<&ShapeProto> {
    match shape.element_type() {
        PrimitiveType::Tuple => shape.tuple_shapes.iter().flat_map(arrays).collect(),
        _ => vec![shape],
    }
}

fn join(numbers: &[i64]) -> String {
    numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
}

/// XLA's notation, such as `bf16[4,3]{0,1:T(4,128)(2,1)}`.
pub fn notation(shape: &ShapeProto) -> String {
    let dtype = shape.element_type().as_str_name().to_lowercase();
    let mut text = format!("{dtype}[{}]", join(&shape.dimensions));
    let Some(layout) = &shape.layout else { return text };
    let mut details = String::new();
    for (index, tile) in layout.tiles.iter().enumerate() {
        let _ =
            write!(details, "{}({})", if index == 0 { "T" } else { "" }, join(&tile.dimensions));
    }
    for (letter, number) in [('E', layout.element_size_in_bits), ('S', layout.memory_space)] {
        if number != 0 {
            let _ = write!(details, "{letter}({number})");
        }
    }
    if !details.is_empty() || !layout.minor_to_major.is_empty() {
        let colon = if details.is_empty() { "" } else { ":" };
        let _ = write!(text, "{{{}{colon}{details}}}", join(&layout.minor_to_major));
    }
    text
}

fn bytes(shape: &ShapeProto, dims: &[i64]) -> i64 {
    let bits = match &shape.layout {
        Some(layout) if layout.element_size_in_bits > 0 => layout.element_size_in_bits,
        _ => Dtype::from_xla(shape.element_type()).map_or(0, |dtype| dtype.bits().into()),
    };
    dims.iter().copied().fold(bits, i64::saturating_mul) / 8
}

pub fn unpadded_bytes(shape: &ShapeProto) -> i64 {
    bytes(shape, &shape.dimensions)
}

/// A tile splits the most minor dimensions, rounding them up: `[4,3]{1,0:T(8,128)}` is stored as
/// `[1,1,8,128]`. The next tile splits that result.
pub fn padded_bytes(shape: &ShapeProto) -> i64 {
    let Some(layout) = &shape.layout else { return unpadded_bytes(shape) };
    let major_to_minor = layout.minor_to_major.iter().rev();
    let mut dims: Vec<i64> =
        major_to_minor.filter_map(|&axis| shape.dimensions.get(axis as usize).copied()).collect();
    for tile in &layout.tiles {
        let tile: Vec<i64> = tile.dimensions.iter().map(|&size| size.max(1)).collect();
        while dims.len() < tile.len() {
            dims.insert(0, 1);
        }
        for (size, step) in dims.iter_mut().rev().zip(tile.iter().rev()) {
            *size = (*size + step - 1) / step;
        }
        dims.extend(tile);
    }
    bytes(shape, &dims)
}

#[cfg(test)]
mod tests {
    use tpubridge_proto::xla::{LayoutProto, TileProto};

    use super::*;

    fn tiled(element: PrimitiveType, dims: &[i64], order: &[i64], tiles: &[&[i64]]) -> ShapeProto {
        let tiles = tiles.iter().map(|tile| TileProto { dimensions: tile.to_vec() }).collect();
        let layout =
            Some(LayoutProto { minor_to_major: order.into(), tiles, ..Default::default() });
        let (element_type, dimensions) = (element.into(), dims.into());
        ShapeProto { element_type, dimensions, layout, ..Default::default() }
    }

    #[test]
    fn tiles_pad_the_most_minor_dimensions() {
        use PrimitiveType::{Bf16, F32};
        let cases = [
            (tiled(F32, &[100, 1000], &[1, 0], &[&[8, 128]]), "f32[100,1000]{1,0:T(8,128)}"),
            (tiled(Bf16, &[4, 3], &[0, 1], &[&[4, 128], &[2, 1]]), "bf16[4,3]{0,1:T(4,128)(2,1)}"),
            (tiled(F32, &[], &[], &[&[128]]), "f32[]{:T(128)}"),
        ];
        let sizes = cases.each_ref().map(|(shape, _)| (padded_bytes(shape), unpadded_bytes(shape)));
        assert_eq!(sizes, [(104 * 1024 * 4, 400_000), (4 * 128 * 2, 24), (512, 4)]);
        for (shape, text) in cases {
            assert_eq!(notation(&shape), text);
        }
    }
}

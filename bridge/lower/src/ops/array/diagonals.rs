//! Diagonals and bands of matrices.

use crate::dynamic::gather_along;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Diag", diag);
    ops.add("DiagPart", diag_part);
    ops.add_each(&["MatrixDiag", "MatrixDiagV2", "MatrixDiagV3"], matrix_diag);
    ops.add_each(&["MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3"], matrix_diag_part);
    ops.add_each(&["MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3"], matrix_set_diag);
    ops.add("MatrixBandPart", band_part);
}

/// For matrices of the shape `dims`, each element's column less its row.
fn diagonal_numbers<'b>(hlo: &'b Builder, dims: &[i64]) -> Tensor<'b> {
    hlo.iota(Dtype::S32, dims, dims.len() - 1) - hlo.iota(Dtype::S32, dims, dims.len() - 2)
}

fn diag(op: &Op) -> Lowered {
    let diagonal = op.bounded("diagonal")?;
    require!(diagonal.rank() > 0, "`diagonal` can't be a scalar");
    let flat = diagonal.data.flatten();
    let square = diagonal_numbers(op.hlo(), &[flat.count(); 2]).eq(0).select(flat, 0);
    let data = square.reshape(&diagonal.data.dims().repeat(2));
    Ok(Bounded { data, sizes: diagonal.sizes.repeat(2) }.into())
}

fn diag_part(op: &Op) -> Lowered {
    let input = op.bounded("input")?;
    let sizes = input.sizes[..input.rank() / 2].to_vec();
    let (dims, square) = (Size::bounds(&sizes), input.conform(&sizes.repeat(2)));
    let fits = !dims.is_empty() && square.dims() == dims.repeat(2);
    require!(fits, "the shape of {input} must be one shape twice over");
    let step = dims.iter().product::<i64>() + 1;
    let data = square.flatten().slice(&[[0, square.count(), step]]).reshape(&dims);
    Ok(Bounded { data, sizes }.into())
}

/// The diagonals `lower..=upper` of matrices, and how they are packed: one to a row, from the
/// highest down, with the shorter ones aligned left or right.
struct Band {
    lower: i64,
    upper: i64,
    /// Whether the diagonals above the main one, and those below it, are aligned right.
    right: [bool; 2],
}

impl Band {
    fn of(op: &Op) -> Result<Band> {
        let k = if op.has_input("k") { op.const_ints("k")? } else { vec![0] };
        let (&[lower @ upper] | &[lower, upper]) = &k[..] else {
            bail!(InvalidNode, "`k` must have one or two elements, but it is {k:?}");
        };
        require!(lower <= upper, "`k` is {k:?}, whose first element exceeds its second");
        let align = op.attr_or("align", "LEFT_LEFT")?;
        Ok(Band { lower, upper, right: [align.starts_with("RIGHT"), align.ends_with("RIGHT")] })
    }

    /// The shape of the packed diagonals of one matrix.
    fn packed<'b>(&self, [rows, columns]: [Size<'b>; 2]) -> Result<Vec<Size<'b>>> {
        let inside = |k: i64| (-rows.bound()..=columns.bound()).contains(&k);
        let Band { lower, upper, .. } = *self;
        require!(
            inside(lower) && inside(upper),
            "the diagonals {lower} to {upper} are not all in the matrix"
        );
        let longest = (rows + upper.min(0)).min(columns - lower.max(0)).max(0);
        Ok(if lower == upper { vec![longest] } else { vec![(upper - lower + 1).into(), longest] })
    }

    /// For the diagonals numbered `k`: their lengths, and where they start in their packed rows.
    fn placement<'b>(
        &self,
        k: Tensor<'b>,
        matrix: [Size<'b>; 2],
        longest: Size<'b>,
    ) -> [Tensor<'b>; 2] {
        let [rows, columns, longest] =
            [matrix[0], matrix[1], longest].map(|size| size.scalar(k.builder(), Dtype::S32));
        let length = (k.min(0) + rows).min(columns - k.max(0));
        let is_right = (k.ge(0) & self.right[0]) | (k.le(0) & self.right[1]);
        [length, is_right.select(longest - length, 0)]
    }

    /// `matrices` with the band taken from `diagonals`.
    fn write<'b>(&self, matrices: Bounded<'b>, diagonals: &Bounded<'b>) -> Result<Bounded<'b>> {
        let (hlo, dims) = (matrices.data.builder(), matrices.data.dims());
        let (batch, matrix) = split_matrices(&matrices)?;
        let packed = self.packed(matrix)?;
        let sizes = [batch, &packed].concat();
        let (values, expected) = (diagonals.conform(&sizes), Size::bounds(&sizes));
        require!(
            values.dims() == expected,
            "the diagonals must have the shape {expected:?}, but they are {diagonals}"
        );
        let (axis, plane) = (batch.len(), &dims[batch.len()..]);
        let k = diagonal_numbers(hlo, plane);
        let spread = if let [count, longest] = packed[..] {
            let along = hlo.iota(Dtype::S32, plane, 0).min(hlo.iota(Dtype::S32, plane, 1));
            let index =
                (self.upper - k) * longest.bound() + self.placement(k, matrix, longest)[1] + along;
            let flat =
                values.reshape(&[&dims[..axis], &[count.bound() * longest.bound()]].concat());
            gather_along(flat, index, axis, 0)?
        } else {
            // An element's position on its diagonal is its row if above the main one, else its column.
            let along = axis + usize::from(self.lower < 0);
            let axes: Vec<usize> = (0..axis).chain([along]).collect();
            values.resize(&[&dims[..axis], &[dims[along]]].concat()).broadcast_in(dims, &axes)
        };
        let inside = if self.lower == self.upper {
            k.eq(self.lower)
        } else {
            k.ge(self.lower) & k.le(self.upper)
        };
        Ok(matrices.map(|old| inside.select(spread, old)))
    }
}

fn split_matrices<'m, 'b>(matrices: &'m Bounded<'b>) -> Result<(&'m [Size<'b>], [Size<'b>; 2])> {
    let split = matrices.sizes.split_last_chunk().map(|(batch, &matrix)| (batch, matrix));
    split.ok_or_else(|| {
        error!(InvalidNode, "the input must have rank 2 or more, but it is {matrices}")
    })
}

fn matrix_diag(op: &Op) -> Lowered {
    let (diagonals, band) = (op.bounded("diagonal")?, Band::of(op)?);
    let packed_rank = 1 + usize::from(band.lower < band.upper);
    require!(
        diagonals.rank() >= packed_rank,
        "`diagonal` must have rank {packed_rank} or more, but it is {diagonals}"
    );
    let longest = diagonals.sizes[diagonals.rank() - 1];
    let least = [longest - band.upper.min(0), longest + band.lower.max(0)];
    // The first version of the op makes only square matrices, with zeros off the diagonal.
    let (given, fill) = if op.has_input("k") {
        ([op.const_int("num_rows")?, op.const_int("num_cols")?], op.scalar("padding_value")?)
    } else {
        ([-1; 2], diagonals.data.scalar_like(0))
    };
    let matrix = match given {
        [-1, -1] => [least[0].max(least[1]); 2],
        _ => [0, 1].map(|axis| if given[axis] == -1 { least[axis] } else { given[axis].into() }),
    };
    let sizes = [&diagonals.sizes[..diagonals.rank() - packed_rank], &matrix].concat();
    require!(given.iter().all(|&size| size >= -1), "a matrix can't have the shape {given:?}");
    Ok(band.write(Bounded::full(fill, &sizes), &diagonals)?.into())
}

fn matrix_set_diag(op: &Op) -> Lowered {
    Ok(Band::of(op)?.write(op.bounded("input")?, &op.bounded("diagonal")?)?.into())
}

/// In a flattened matrix, the elements of a diagonal are one more than a row apart.
fn matrix_diag_part(op: &Op) -> Lowered {
    let (hlo, input, band) = (op.hlo(), op.bounded("input")?, Band::of(op)?);
    let (batch, matrix) = split_matrices(&input)?;
    let packed = band.packed(matrix)?;
    let (axis, width, dims) = (batch.len(), matrix[1].bound(), Size::bounds(&packed));
    let flat = input.data.reshape(&[Size::bounds(batch), vec![matrix[0].bound() * width]].concat());
    let data = if let [_, longest] = packed[..] {
        let k = band.upper - hlo.iota(Dtype::S32, &dims, 0);
        let [length, start] = band.placement(k, matrix, longest);
        let along = hlo.iota(Dtype::S32, &dims, 1) - start;
        let index = along * (width + 1) + k.max(0) - k.min(0) * width;
        (along.ge(0) & along.lt(length))
            .select(gather_along(flat, index, axis, 0)?, op.scalar("padding_value")?)
    } else {
        let first = band.lower.max(0) - band.lower.min(0) * width;
        let mut ranges: Vec<[i64; 3]> = flat.dims().iter().map(|&size| [0, size, 1]).collect();
        ranges[axis] = [first, (first + dims[0] * (width + 1)).min(flat.dim(axis)), width + 1];
        flat.slice(&ranges)
    };
    Ok(Bounded { data, sizes: [batch, &packed].concat() }.into())
}

fn band_part(op: &Op) -> Lowered {
    let input = op.bounded("input")?;
    let (batch, _) = split_matrices(&input)?;
    let k = diagonal_numbers(op.hlo(), &input.data.dims()[batch.len()..]);
    let reach = |name| -> Result<Tensor> {
        let count = Size::of(op.scalar(name)?);
        Ok(count.if_negative(i64::from(i32::MAX).into(), count).scalar(op.hlo(), Dtype::S32))
    };
    let inside = k.ge(-reach("num_lower")?) & k.le(reach("num_upper")?);
    Ok(input.map(|data| inside.select(data, 0)).into())
}

//! The instructions that take more than one op, or more than their own shape says.

use tpubridge_diagnostic::Result;
use tpubridge_hlo::{Binary, IndexMap, Instruction, Operation, Shape};
use tpubridge_mlir::{Attribute, TensorType, Type, ValueId};
use tpubridge_tensor::{Dtype, Literal};

use super::function::{Values, Writer, tensor};
use super::ops::{attributes, slice};
use super::vhlo::since;

fn array(shape: &Shape) -> (Dtype, &[i64]) {
    let Shape::Array(dtype, dims) = shape else { unreachable!("{shape} is no array") };
    (*dtype, dims)
}

/// Whether the instruction is one number in every place, and that is not NaN.
fn is_a_number(instruction: &Instruction, all: &[Instruction]) -> bool {
    match &*instruction.operation {
        Operation::Broadcast(_) => is_a_number(&all[instruction.operands[0]], all),
        Operation::Constant(value) => value.len() == 1 && !value.get(0).to_f64().is_nan(),
        _ => false,
    }
}

impl Writer<'_> {
    pub fn constant(&mut self, value: &Literal) -> Result<ValueId> {
        let ty = TensorType::new(Some(value.dims().to_vec()), Type::Number(value.dtype()));
        let elements = value.reshaped(&[value.len() as i64]).expect("the count is the same");
        let value = Attribute::Dense(ty.clone(), elements.into());
        self.value("constant", &[], Type::Tensor(ty), attributes![value: value])
    }

    /// `maximum` or `minimum`, of the values of the instruction's two operands.
    ///
    /// Unless told otherwise, XLA's CPU backend drops a NaN in the second operand. It also joins
    /// two of these ops into a clamp, which drops one in the first. A `select` puts those back.
    pub fn extremum(
        &mut self,
        name: &str,
        instruction: &Instruction,
        all: &[Instruction],
        values: &[ValueId],
    ) -> Result<ValueId> {
        let (dtype, dims) = array(&instruction.shape);
        let mut sides = [0, 1].map(|side| (values[side], &all[instruction.operands[side]]));
        if !dtype.is_float() || self.keeps_plain {
            return self.value(name, values, tensor(dtype, dims), Vec::new());
        }
        if is_a_number(sides[0].1, all) {
            sides.reverse();
        }
        let [(first, first_source), (second, second_source)] = sides;
        let may_clamp =
            matches!(*first_source.operation, Operation::Binary(Binary::Maximum | Binary::Minimum));
        let mut result = self.value(name, &[first, second], tensor(dtype, dims), Vec::new())?;
        for (side, is_at_risk) in [(first, may_clamp), (second, !is_a_number(second_source, all))] {
            if is_at_risk {
                let (flags, unequal) =
                    (tensor(Dtype::Pred, dims), attributes![comparison_direction: "NE"]);
                let is_nan = self.value("compare", &[side, side], flags, unequal)?;
                result =
                    self.value("select", &[is_nan, side, result], tensor(dtype, dims), Vec::new())?;
            }
        }
        Ok(result)
    }

    /// A stable sort and two slices, which XLA knows as its `topk`.
    pub fn top_k(&mut self, operand: ValueId, shape: &Shape, count: i64) -> Result<Values> {
        let (dtype, dims) = array(shape);
        let (last, dtypes) = (dims.len() - 1, [dtype, Dtype::S32]);
        let places =
            self.value("iota", &[], tensor(Dtype::S32, dims), attributes![iota_dimension: last])?;
        let pairs = dtypes.iter().flat_map(|&own| [tensor(own, &[]), tensor(own, &[])]).collect();
        let comparator = self.region(pairs, |writer, args| {
            let order = if dtype.is_float() { "TOTALORDER" } else { "NOTYPE" };
            let greater = attributes![comparison_direction: "GT", compare_type: order];
            Ok(vec![writer.value("compare", &args[..2], tensor(Dtype::Pred, &[]), greater)?])
        })?;
        let (types, stable) =
            (dtypes.map(|own| tensor(own, dims)), attributes![dimension: last, is_stable: true]);
        let sorted =
            self.add("sort", &[operand, places], types.into(), stable, vec![comparator])?;
        let kept = [&dims[..last], &[count]].concat();
        let ranges = Vec::from_iter(kept.iter().map(|&size| [0, size, 1]));
        let cut = |(value, own)| self.value("slice", &[value], tensor(own, &kept), slice(&ranges));
        sorted.into_iter().zip(dtypes).map(cut).collect()
    }

    /// The map for the target version. Where that has no batch axes, each index gets the place
    /// along them as further components, and `indices` becomes those longer indices.
    pub fn index_map(
        &mut self,
        map: &IndexMap,
        indices: &mut ValueId,
        shape: &Shape,
    ) -> Result<IndexMap> {
        if map.operand_batch.is_empty() || self.target >= since::BATCH_AXES {
            return Ok(map.clone());
        }
        let ((own, dims), axis) = (array(shape), map.vector_axis);
        let dtype = if own.bits() < 32 { Dtype::S32 } else { own };
        let with_components = |count: usize| {
            let mut dims = dims.to_vec();
            dims.resize(dims.len().max(axis + 1), 1);
            dims[axis] = count as i64;
            tensor(dtype, &dims)
        };
        let wide = self.value("convert", &[*indices], tensor(dtype, dims), Vec::new())?;
        let mut parts =
            vec![self.value("reshape", &[wide], with_components(map.indexed.len()), Vec::new())?];
        for batch in &map.indices_batch {
            parts.push(self.value(
                "iota",
                &[],
                with_components(1),
                attributes![iota_dimension: batch],
            )?);
        }
        let indexed = [&map.indexed[..], &map.operand_batch].concat();
        let joined = with_components(indexed.len());
        *indices = self.value("concatenate", &parts, joined, attributes![dimension: axis])?;
        let mut collapsed = [&map.collapsed[..], &map.operand_batch].concat();
        collapsed.sort_unstable();
        let (operand_batch, indices_batch) = Default::default();
        Ok(IndexMap { collapsed, indexed, operand_batch, indices_batch, ..map.clone() })
    }

    /// The type of `value`, with a size along `axis` that is open up to `bound`.
    pub fn bounded(&self, value: ValueId, axis: usize, bound: i64) -> Type {
        let Type::Tensor(old) = self.type_of(value) else { unreachable!("a token has no size") };
        let mut dims = old.dims.clone().unwrap_or_default();
        let mut bounds = match old.encoding.as_ref().and_then(Attribute::as_list) {
            Some(bounds) => bounds.to_vec(),
            None => vec![Attribute::integer(-1); dims.len()],
        };
        (dims[axis], bounds[axis]) = (-1, Attribute::integer(bound));
        let (element, encoding) = (old.element.clone(), Some(Attribute::List(bounds.into())));
        Type::Tensor(TensorType { dims: Some(dims), element, encoding }.into())
    }
}

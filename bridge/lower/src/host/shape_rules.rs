//! The shapes that come out of host ops which have no lowering, or which work on strings.

use tpubridge_graph::{Attr, DataType, Fact, Node, PartialShape};
use tpubridge_hlo::{Dtype, Shape};
use tpubridge_proto::tensorflow::TensorProto;

use super::Host;
use crate::executor::Op;
use crate::value::Value;

impl Host<'_> {
    fn dims_of(&self, op: &Op, value: &Value) -> Option<Vec<i64>> {
        match value {
            &Value::Tensor(id) => Some(op.hlo().tensor(id).dims().to_vec()),
            Value::Opaque(fault) => self.opaque_dims.borrow().get(fault).cloned(),
            _ => None,
        }
    }

    /// The shape of each of the op's `count` outputs, by a rule or else as the graph records it.
    pub(super) fn stated_dims(&self, op: &Op, count: usize) -> Vec<Option<Vec<i64>>> {
        let recorded =
            |attr| op.attr::<Vec<PartialShape>>(attr).ok().filter(|all| all.len() == count);
        let sources =
            [self.by_rule(op, count), recorded("output_shapes"), recorded("_output_shapes")];
        let known = |index: usize| {
            let mut shapes = sources.iter().flatten().filter_map(|shapes| shapes.get(index));
            shapes.find_map(|shape| Some(shape.known()?.to_vec()))
        };
        (0..count).map(known).collect()
    }

    fn by_rule(&self, op: &Op, count: usize) -> Option<Vec<PartialShape>> {
        let input = |name| self.dims_of(op, op.value(name).ok()?);
        let dims = match op.name() {
            _ if op.node.is(Fact::HostElementwise) => {
                let all: Option<Vec<_>> = op.values.iter().map(|x| self.dims_of(op, x)).collect();
                all?.into_iter().max_by_key(Vec::len)?
            }
            _ if op.node.is(Fact::HostScalar) => Vec::new(),
            "Const" => {
                let shape = &op.attr::<&TensorProto>("value").ok()?.tensor_shape;
                shape.as_ref().map_or(Some(Vec::new()), |shape| PartialShape::from(shape).0)?
            }
            "EnsureShape" => {
                return Some(vec![PartialShape(input("input")).merge(&op.attr("shape").ok()?)?]);
            }
            "OutfeedDequeue" => return Some(vec![op.attr("shape").ok()?]),
            "OutfeedDequeueTuple" => return op.attr("shapes").ok(),
            "Reshape" => op.input("shape").ok()?.constant()?.to_i64s(),
            // A default of one value has the shape of the table's values.
            "LookupTableFindV2" => {
                input("keys").filter(|_| input("default_value") == Some(vec![]))?
            }
            // The dense features come after three lists of sparse ones, each with the batch first.
            "ParseExampleV2" => {
                let (batch, sparse) = (input("serialized")?, op.attr::<usize>("num_sparse").ok()?);
                let dense = op.attr::<Vec<PartialShape>>("dense_shapes").ok()?.into_iter();
                let dense =
                    dense.map(|own| PartialShape(own.0.map(|own| [&batch[..], &own].concat())));
                let before = std::iter::repeat_n(PartialShape(None), sparse.saturating_mul(3));
                return Some(before.chain(dense).take(count).collect());
            }
            _ => return None,
        };
        Some(vec![PartialShape(Some(dims))])
    }

    /// Slicing, stacking and the like shape strings as they do numbers. So the op is lowered on
    /// unknown integers in their place.
    pub(super) fn with_stand_ins(&self, op: &Op, outputs: &[DataType]) -> Option<Vec<Value>> {
        let inputs = op.node.arg_types(op.node.signature()?.inputs()).ok()?;
        if !inputs.contains(&DataType::DtString) || op.node.attrs.functions().next().is_some() {
            return None;
        }
        let stand_in = |(value, dtype): (&Value, DataType)| match value {
            Value::Opaque(_) if dtype == DataType::DtString => {
                Some(op.hlo().parameter(Shape::array(Dtype::S32, &self.dims_of(op, value)?)).into())
            }
            Value::Tensor(_) => Some(value.clone()),
            _ => None,
        };
        let values: Option<Vec<Value>> = op.values.iter().zip(inputs).map(stand_in).collect();
        let values = values.filter(|_| op.hlo().take_error().is_none())?;
        let results =
            self.attempt(&Op { node: &on_integers(op.node), values: &values, ..*op }).ok()?;
        let restore = |(result, &dtype): (Value, _)| match dtype {
            DataType::DtString => self.unknown(op, dtype, self.dims_of(op, &result), None),
            _ => result,
        };
        Some(results.into_iter().zip(outputs).map(restore).collect())
    }
}

fn on_integers(node: &Node) -> Node {
    let mut node = node.clone();
    for value in
        node.attrs.0.iter_mut().filter_map(|interface| interface.value.as_mut()?.value.as_mut())
    {
        if *value == Attr::Type(DataType::DtString.into()) {
            *value = Attr::Type(DataType::DtInt32.into());
        }
    }
    node
}

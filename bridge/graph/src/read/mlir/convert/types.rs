//! MLIR's types and constants in TensorFlow's terms.

use std::rc::Rc;

use tpubridge_mlir::{self as mlir, Attribute};
use tpubridge_proto::tensorflow::TensorProto;
use tpubridge_tensor::Dtype;

use crate::{Constant, DataType, PartialShape};

/// A tensor's type. A bare element type is a scalar, and a type that TensorFlow lacks is
/// `DtInvalid`.
#[derive(Clone, Debug, Default)]
pub struct Type {
    pub dtype: DataType,
    pub shape: PartialShape,
    /// What a resource or a variant holds.
    pub held: Option<Rc<Type>>,
}

impl Type {
    pub fn of(ty: &mlir::Type) -> Type {
        let scalar = |dtype, held| Type { dtype, shape: PartialShape(Some(Vec::new())), held };
        match ty {
            mlir::Type::Number(dtype) => scalar(
                match dtype.to_tensorflow() {
                    DataType::DtInvalid => named(&ty.to_string()),
                    own => own,
                },
                None,
            ),
            mlir::Type::Tensor(ty) => {
                Type { shape: PartialShape(ty.dims.clone()), ..Type::of(&ty.element) }
            }
            mlir::Type::Function(..) => Type::default(),
            mlir::Type::Named(name, held) => {
                scalar(named(name), held.first().map(Type::of).map(Rc::new))
            }
        }
    }

    pub fn of_results(op: &mlir::Operation) -> Vec<Type> {
        op.result_types.iter().map(Type::of).collect()
    }
}

/// From MLIR's name, or from TensorFlow's own, which its dialect uses: `string`, `qint8`.
fn named(name: &str) -> DataType {
    // A reference, such as `f32ref`, is told by its op and not by its type.
    let name =
        name.trim_start_matches("!tf_type.").trim_start_matches("!tf.").trim_end_matches("ref");
    let own = match mlir::Type::from_name(name) {
        mlir::Type::Number(dtype) if Dtype::ALL.contains(&dtype) => return dtype.to_tensorflow(),
        _ if matches!(name, "i2" | "i4" | "ui2" | "ui4") => name.replace('i', "int"),
        _ => name.replace("f8E", "float8_e"),
    };
    DataType::from_str_name(&format!("DT_{}", own.to_uppercase())).unwrap_or_default()
}

pub fn tensor(attribute: &Attribute) -> Option<TensorProto> {
    let (ty, mut tensor) = match attribute {
        Attribute::Dense(ty, values) if Dtype::ALL.contains(&values.dtype()) => {
            (ty, Constant { dims: ty.dims.clone()?, leading: (**values).clone() }.encode())
        }
        Attribute::Strings(ty, values) => {
            let tensor_shape = Some(PartialShape(ty.dims.clone()).to_proto());
            (ty, TensorProto { string_val: values.to_vec(), tensor_shape, ..Default::default() })
        }
        _ => return None,
    };
    tensor.set_dtype(Type::of(&ty.element).dtype);
    Some(tensor)
}

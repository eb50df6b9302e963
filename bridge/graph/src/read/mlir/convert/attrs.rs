//! Converts attributes, and restores those that MLIR drops because they follow from the types.

use tpubridge_mlir::{Attribute, Dictionary};
use tpubridge_proto::tensorflow::NameAttrList;
use tpubridge_proto::tensorflow::attr_value::ListValue;
use tpubridge_proto::v1::File;

use super::Tensor;
use super::types::{self, Type};
use crate::read::decode;
use crate::signature::{self, ArgDef};
use crate::{Attr, Attrs, Constant, DataType, PartialShape};

/// The attributes that belong to no op. On functions and arguments they have the prefix `tf.`.
pub fn marks(attributes: &Dictionary) -> Attrs {
    let mut attrs = Attrs::default();
    for (name, value) in &attributes.0 {
        let name = name.trim_start_matches("tf.");
        if let Some(value) = name.starts_with('_').then(|| convert(value, "")).flatten() {
            attrs.set(name, value);
        }
    }
    attrs
}

/// The marks, and what the op declares. An op that TensorFlow lacks keeps everything.
pub fn of_op(op: &str, attributes: &Dictionary) -> Attrs {
    let mut attrs = marks(attributes);
    let declared = signature::lookup(op).map(|signature| &signature.0.attr);
    for (name, value) in
        attributes.0.iter().filter(|(name, _)| !name.starts_with('_') && &**name != "device")
    {
        let kind = match declared.map(|all| all.iter().find(|each| each.name == **name)) {
            Some(None) => continue,
            found => found.flatten().map_or("", |each| &each.r#type),
        };
        // A value that can't be converted must not give way to the default, so it stays as one
        // that no op accepts.
        attrs.set(name, convert(value, kind).unwrap_or(Attr::Placeholder(name.to_string())));
    }
    attrs
}

pub fn of_param(ty: &Type) -> Attrs {
    let mut attrs = Attrs::default();
    attrs.set_shapes("_output_shapes", std::slice::from_ref(&ty.shape));
    if let Some(held) = ty.held.as_deref().filter(|_| ty.dtype == DataType::DtResource) {
        attrs.set_types("_handle_dtypes", [held.dtype]);
        attrs.set_shapes("_handle_shapes", std::slice::from_ref(&held.shape));
    }
    attrs
}

/// `kind` is what the op declares, such as `list(float)`, or empty.
pub fn convert(attribute: &Attribute, kind: &str) -> Option<Attr> {
    Some(match attribute {
        Attribute::Bool(value) => Attr::B(*value),
        Attribute::Integer(value, _) if kind.contains("float") => Attr::F(*value as f32),
        Attribute::Integer(value, _) => Attr::I(*value),
        Attribute::Float(value, _) => Attr::F(*value as f32),
        Attribute::String(_) if kind.contains("type") => Attr::Type(
            DataType::from_str_name(attribute.as_str()?.strip_prefix("tfdtype$")?)?.into(),
        ),
        Attribute::String(bytes) => Attr::S(bytes.clone()),
        Attribute::Type(ty) => Attr::Type(Type::of(ty).dtype.into()),
        Attribute::Dense(..) if kind == "list(int)" => {
            let constant = Constant::decode(&types::tensor(attribute)?)
                .ok()
                .filter(|c| matches!(c.dims[..], [..=1024]))?;
            Attr::List(Box::new(ListValue {
                i: constant.to_literal().ok()?.to_i64s(),
                ..Default::default()
            }))
        }
        Attribute::Dense(..) | Attribute::Strings(..) => {
            Attr::Tensor(types::tensor(attribute)?.into())
        }
        Attribute::Symbol(name) => {
            Attr::Func(NameAttrList { name: name.to_string(), attr: Vec::new() })
        }
        Attribute::Named(name, parameters) => match (&**name, &**parameters) {
            ("shape", [Attribute::Type(ty)]) => Attr::Shape(Type::of(ty).shape.to_proto()),
            ("func", [Attribute::Symbol(name), Attribute::Dictionary(attributes)]) => {
                Attr::Func(NameAttrList { name: name.to_string(), attr: of_op("", attributes).0 })
            }
            // A tensor of a type that MLIR lacks is the hexadecimal of `tftensor$` and a text message.
            ("tensor_proto", [Attribute::String(text)]) => {
                let digits = text.rsplit(|&byte| byte == b'"').nth(1)?.strip_prefix(b"0x")?;
                let content = hex::decode(digits).ok()?.strip_prefix(b"tftensor$")?.to_vec().into();
                Attr::Tensor(
                    decode(&File { name: String::new(), content }, "tensorflow.TensorProto")
                        .ok()?,
                )
            }
            _ => return None,
        },
        Attribute::List(items) => {
            let mut list = ListValue::default();
            for item in items.iter() {
                match convert(item, kind)? {
                    Attr::S(value) => list.s.push(value),
                    Attr::I(value) => list.i.push(value),
                    Attr::F(value) => list.f.push(value),
                    Attr::B(value) => list.b.push(value),
                    Attr::Type(value) => list.r#type.push(value),
                    Attr::Shape(value) => list.shape.push(value),
                    Attr::Tensor(value) => list.tensor.push(*value),
                    Attr::Func(value) => list.func.push(value),
                    Attr::List(_) | Attr::Placeholder(_) => return None,
                }
            }
            Attr::List(Box::new(list))
        }
        Attribute::Dictionary(_) => return None,
    })
}

/// Sets `T`, `N` and the like. What does not add up is left for the importer's checks to report.
pub fn derive(
    attrs: &mut Attrs,
    op: &str,
    attributes: &Dictionary,
    operands: &[Tensor],
    results: &[Type],
) {
    let shapes: Vec<PartialShape> = results.iter().map(|ty| ty.shape.clone()).collect();
    if op != "Const" && shapes.iter().any(|shape| shape.0.is_some()) {
        attrs.set_shapes("_output_shapes", &shapes);
    }
    let operands: Vec<&Type> = operands.iter().map(|operand| &operand.ty).collect();
    let Some(signature) = signature::lookup(op) else {
        // For a generic function that stands for the op.
        if let (None, Some(first)) = (attrs.get("T"), operands.first()) {
            attrs.set_type("T", first.dtype);
        }
        return;
    };
    // Operands go last, so that they decide a type that they share with a result.
    from_types(
        attrs,
        signature.outputs(),
        segments(attributes, "result"),
        &results.iter().collect::<Vec<_>>(),
    );
    from_types(attrs, signature.inputs(), segments(attributes, "operand"), &operands);

    let held = results.iter().chain(operands).find_map(|ty| ty.held.as_deref());
    for declared in &signature.0.attr {
        let name = declared.name.as_str();
        match (name, held.or(results.first())) {
            _ if attrs.get(name).is_some() => {}
            ("dtype" | "element_dtype", _) => {
                held.iter().for_each(|held| attrs.set_type(name, held.dtype))
            }
            ("shape", Some(ty)) if declared.r#type == "shape" => attrs.set_shape(name, &ty.shape),
            ("shapes" | "output_shapes", _) if declared.default_value.is_none() => {
                attrs.set_shapes(name, &shapes)
            }
            _ => {}
        }
    }
}

/// How many tensors each argument has, which an op states if it has several lists.
pub fn segments(attributes: &Dictionary, side: &str) -> Option<Vec<usize>> {
    let stated = attributes
        .get(&format!("{side}SegmentSizes"))
        .or_else(|| attributes.get(&format!("{side}_segment_sizes")));
    let Attr::List(list) = convert(stated?, "list(int)")? else { return None };
    list.i.iter().map(|&size| u32::try_from(size).ok().map(|size| size as usize)).collect()
}

fn from_types(
    attrs: &mut Attrs,
    args: &[ArgDef],
    segments: Option<Vec<usize>>,
    mut types: &[&Type],
) {
    let is_list = |arg: &ArgDef| !arg.number_attr.is_empty() || !arg.type_list_attr.is_empty();
    let lists = args.iter().filter(|arg| is_list(arg)).count();
    let equal_share = types.len().saturating_sub(args.len() - lists) / lists.max(1);
    for (position, arg) in args.iter().enumerate() {
        let stated =
            segments.as_ref().filter(|_| lists > 1).and_then(|sizes| sizes.get(position).copied());
        let count = if is_list(arg) { stated.unwrap_or(equal_share) } else { 1 };
        let Some(own) = types.split_off(..count) else { return };
        if !arg.number_attr.is_empty() {
            attrs.set_int(&arg.number_attr, count as i64);
        }
        if !arg.type_list_attr.is_empty() {
            attrs.set_types(&arg.type_list_attr, own.iter().map(|ty| ty.dtype));
        }
        if let Some(first) = own.first().filter(|_| !arg.type_attr.is_empty()) {
            attrs.set_type(&arg.type_attr, first.dtype);
        }
    }
}

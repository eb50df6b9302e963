//! Small programs, and requests for them.

use std::path::{Path, PathBuf};

use prost::Message;
use tpubridge_proto::{
    tensorflow::{self as tf, attr_value::Value},
    v1,
};

const FLOAT: i32 = tf::DataType::DtFloat as i32;

/// A request for the CPU to compute `y = x * factor`. Each factor is another executable.
pub fn scale(factor: f32) -> v1::CompileRequest {
    request(product("", &[factor]), "cpu")
}

pub fn request(program: v1::Program, target: &str) -> v1::CompileRequest {
    let targets = vec![target.to_owned()];
    v1::CompileRequest { program: Some(program), targets, ..Default::default() }
}

/// `y = x * weights`, frozen, with `prefix` before the name of each node.
pub fn product(prefix: &str, weights: &[f32]) -> v1::Program {
    binary("Mul", prefix, weights.iter().flat_map(|weight| weight.to_le_bytes()).collect())
}

/// `y = op(x, weights)`, for float32 weights given as bytes.
pub fn binary(op: &str, prefix: &str, weights: Vec<u8>) -> v1::Program {
    let [x, w, y] = ["x", "w", "y"].map(|name| format!("{prefix}{name}"));
    let size = weights.len() as i64 / 4;
    let dim = vec![tf::tensor_shape_proto::Dim { size, ..Default::default() }];
    let tensor = tf::TensorProto {
        dtype: FLOAT,
        tensor_shape: Some(tf::TensorShapeProto { dim, unknown_rank: false }),
        tensor_content: weights.into(),
        ..Default::default()
    };
    let float = |key| (key, Value::Type(FLOAT));
    let node = vec![
        node(&x, "Placeholder", &[], [float("dtype")]),
        node(&w, "Const", &[], [float("dtype"), ("value", Value::Tensor(Box::new(tensor)))]),
        node(&y, op, &[&x, &w], [float("T")]),
    ];
    let content = tf::GraphDef { node, ..Default::default() }.encode_to_vec().into();
    v1::Program {
        model: Some(v1::File { name: "product.pb".to_owned(), content }),
        feeds: vec![feed(&x, &[size])],
        fetches: vec![y],
        ..Default::default()
    }
}

pub fn feed(name: &str, shape: &[i64]) -> v1::Feed {
    let tensor = v1::TensorType { dtype: "DT_FLOAT".to_owned(), shape: shape.to_vec() };
    v1::Feed { name: name.to_owned(), r#type: Some(tensor), ..Default::default() }
}

/// The example training step, which has four replicas.
pub fn train_step() -> v1::Program {
    let content = std::fs::read(example("train_step.pb")).unwrap().into();
    v1::Program {
        model: Some(v1::File { name: "train_step.pb".to_owned(), content }),
        fetches: vec!["loss".to_owned()],
        ..Default::default()
    }
}

pub fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(name)
}

fn node<const N: usize>(
    name: &str,
    op: &str,
    inputs: &[&str],
    attributes: [(&str, Value); N],
) -> tf::NodeDef {
    let entry = |(key, value): (&str, Value)| tf::AttrEntry {
        key: key.to_owned(),
        value: Some(tf::AttrValue { value: Some(value) }),
    };
    tf::NodeDef {
        name: name.to_owned(),
        op: op.to_owned(),
        input: inputs.iter().map(|&input| input.to_owned()).collect(),
        attr: attributes.map(entry).into(),
        ..Default::default()
    }
}

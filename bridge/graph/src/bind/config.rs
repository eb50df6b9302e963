//! Feeds and fetches as tfcompile takes them.

use tpubridge_diagnostic::Result;
use tpubridge_proto::tensorflow::tf2xla::{Config, TensorId};
use tpubridge_proto::tensorflow::{DataType, TensorShapeProto};
use tpubridge_proto::v1::{self, Feed, File, TensorType};

use crate::read::decode;

/// `request` with the feeds, fetches and variables of the config in `file` before its own.
pub fn apply(file: &File, request: &v1::Program) -> Result<v1::Program> {
    let config: Config = decode(file, "tensorflow.tf2xla.Config")?;
    let tensor = |id: &Option<TensorId>| {
        let TensorId { node_name, output_index } = id.clone().unwrap_or_default();
        if output_index == 0 { node_name } else { format!("{node_name}:{output_index}") }
    };
    let feed = |name, dtype: DataType, shape: &Option<TensorShapeProto>| {
        let dtype = if dtype == DataType::DtInvalid { "" } else { dtype.as_str_name() }.to_owned();
        // tfcompile reads a missing shape as a scalar's.
        let shape = shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size).collect();
        Feed { name, r#type: Some(TensorType { dtype, shape }), ..Feed::default() }
    };
    let tensors = config.feed.iter().map(|each| feed(tensor(&each.id), each.r#type(), &each.shape));
    let variables = config.variable.iter().map(|v| feed(v.node_name.clone(), v.r#type(), &v.shape));
    let mut request = request.clone();
    request.feeds.splice(..0, tensors.chain(variables));
    request.fetches.splice(..0, config.fetch.iter().map(|fetch| tensor(&fetch.id)));
    Ok(request)
}

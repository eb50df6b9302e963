//! Leaves a SavedModel's functions encoded until they are called. Most of them serve training,
//! saving or other signatures, and they are most of the file.

use bytes::Bytes;
use prost::encoding::{DecodeContext, bytes::merge_repeated, decode_key};
use prost::{DecodeError, Message};
use tpubridge_diagnostic::Result;
use tpubridge_proto::tensorflow::{FunctionDef, MetaGraphDef, SavedModel};

use super::undecodable;

#[derive(Debug)]
pub struct DeferredFunction {
    pub name: String,
    file_name: String,
    encoded: Bytes,
}

impl DeferredFunction {
    pub fn decode(&self) -> Result<FunctionDef> {
        FunctionDef::decode(self.encoded.clone())
            .map_err(|cause| undecodable(cause, "SavedModel", &self.file_name))
    }
}

/// As much of a `FunctionDef` as holds its name.
#[derive(Message)]
struct Heading {
    #[prost(message, tag = "1")]
    signature: Option<Named>,
}

#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

/// Each graph of a SavedModel, and the functions that are left out of its library.
pub fn graphs(
    wire: Bytes,
    file_name: &str,
) -> Result<Vec<(MetaGraphDef, Vec<DeferredFunction>)>, DecodeError> {
    const META_GRAPHS: u32 = 2;
    const GRAPH_DEF: u32 = 2;
    const LIBRARY: u32 = 2;
    const FUNCTION: u32 = 1;
    let defer = |encoded: Bytes| {
        let name = Heading::decode(encoded.clone())?.signature.unwrap_or_default().name;
        Ok(DeferredFunction { name, file_name: file_name.to_owned(), encoded })
    };
    let graph = |wire| {
        let mut meta = MetaGraphDef::default();
        let rest = merge_all_but(GRAPH_DEF, vec![wire], &mut meta)?;
        let graph = meta.graph_def.insert(Default::default());
        let rest = merge_all_but(LIBRARY, rest, graph)?;
        let rest = merge_all_but(FUNCTION, rest, graph.library.insert(Default::default()))?;
        Ok((meta, rest.into_iter().map(defer).collect::<Result<_, DecodeError>>()?))
    };
    let rest = merge_all_but(META_GRAPHS, vec![wire], &mut SavedModel::default())?;
    rest.into_iter().map(graph).collect()
}

/// Decodes `parts` into `message`, and returns the values of one `field` as they are.
fn merge_all_but(
    field: u32,
    parts: Vec<Bytes>,
    message: &mut impl Message,
) -> Result<Vec<Bytes>, DecodeError> {
    let mut rest = Vec::new();
    for mut wire in parts {
        while !wire.is_empty() {
            let ((number, kind), context) = (decode_key(&mut wire)?, DecodeContext::default());
            match number == field {
                true => merge_repeated(kind, &mut rest, &mut wire, context)?,
                false => message.merge_field(number, kind, &mut wire, context)?,
            }
        }
    }
    Ok(rest)
}

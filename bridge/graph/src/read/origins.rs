//! Where nodes were written: their line in a text model, and the line of Python that made them.

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{FileSite, NodeSite};
use tpubridge_proto::tensorflow::GraphDebugInfo;
use tpubridge_proto::v1::{self, File};

use super::format::is_text;
use super::mlir::{Positions, site};
use super::{Format, Model, decode, text};

/// Something for each node of a name, with the function that holds the node.
#[derive(Default)]
struct ByNode<T>(FxHashMap<String, Vec<(String, T)>>);

impl<T> ByNode<T> {
    fn insert(&mut self, node: &str, function: &str, value: T) {
        self.0.entry(node.to_owned()).or_default().push((function.to_owned(), value));
    }

    fn get(&self, site: &NodeSite, entry: &str) -> Option<&T> {
        let wanted = if site.function.is_empty() { entry } else { &site.function };
        let found = match &self.0.get(&site.name)?[..] {
            [only] if only.0.is_empty() => only,
            several => several.iter().find(|(function, _)| function == wanted)?,
        };
        Some(&found.1)
    }
}

#[derive(Default)]
pub struct Origins {
    file: File,
    /// The function that the request chose in place of the main graph.
    entry: String,
    offsets: ByNode<usize>,
    python: ByNode<FileSite>,
    mlir: Positions,
}

impl Origins {
    /// Whatever can't be read is left out.
    pub fn of(request: &v1::Program) -> Origins {
        let file = request.model.clone().unwrap_or_default();
        let model = Model::read(&file, &request.tags).unwrap_or_default();
        let mut origins = Origins { mlir: model.positions, ..Origins::default() };
        if !model.signatures.contains_key(&request.signature) {
            let aliased = model.aliases.iter().find(|(_, alias)| **alias == request.signature);
            origins.entry.clone_from(aliased.map_or(&request.signature, |(function, _)| function));
        }
        if let Some(schema) = Format::of(&file.content).schema().filter(|_| is_text(&file.content))
        {
            for (function, node, offset) in text::node_offsets(&file, schema) {
                origins.offsets.insert(&node, &function, offset);
            }
        }
        let beside =
            request.debug_info.iter().flat_map(|file| decode(file, "tensorflow.GraphDebugInfo"));
        if let Some(info) = beside.chain(model.graph.debug_info).next() {
            origins.add_traces(&info);
        }
        Origins { file, ..origins }
    }

    fn add_traces(&mut self, info: &GraphDebugInfo) {
        /// Traces share their frames, so a small file could list very many.
        const DEEPEST: usize = 256;
        let by_id = info
            .name_to_trace_id
            .iter()
            .filter_map(|(key, id)| Some((key, info.traces_by_id.get(id)?)));
        for (key, trace) in by_id.chain(&info.traces) {
            let shared =
                trace.frame_id.iter().take(DEEPEST).filter_map(|id| info.frames_by_id.get(id));
            let frames = shared.chain(trace.file_line_cols.iter().take(DEEPEST));
            let frames = frames.filter_map(|frame| {
                Some((info.files.get(frame.file_index as usize)?.as_str(), frame.line as u32))
            });
            let (node, function) = key.split_once('@').unwrap_or((key, ""));
            users_frame(frames.collect())
                .into_iter()
                .for_each(|frame| self.python.insert(node, function, frame));
        }
    }

    pub fn text_line(&self, node: &NodeSite) -> Option<FileSite> {
        let in_mlir = self.mlir.nodes.get(&node.name).map(|(offset, _)| offset);
        in_mlir.or(self.offsets.get(node, &self.entry)).map(|&offset| site(&self.file, offset))
    }

    pub fn python_line(&self, node: &NodeSite) -> Option<FileSite> {
        self.python.get(node, &self.entry).cloned().or_else(|| {
            users_frame(self.mlir.locations.frames(self.mlir.nodes.get(&node.name)?.1).collect())
        })
    }
}

/// The innermost frame that is the user's own code, or else the innermost that is not TensorFlow's.
///
/// Versions of TensorFlow list frames in either order. The inner end is the one within TensorFlow.
fn users_frame(mut frames: Vec<(&str, u32)>) -> Option<FileSite> {
    let is_tensorflow = |file: &str| file.replace('\\', "/").contains("tensorflow/python/");
    if !is_tensorflow(frames.first()?.0) || is_tensorflow(frames.last()?.0) {
        frames.reverse();
    }
    let mut outside = frames
        .iter()
        .filter(|(file, _)| !is_tensorflow(file) && !file.contains("__autograph_generated"));
    let own = outside.clone().find(|(file, _)| !file.contains("-packages"));
    let &(name, line) = own.or_else(|| outside.next())?;
    Some(FileSite { name: name.to_owned(), line, ..FileSite::default() })
}

//! What the fuzz targets share.

use tpubridge_diagnostic::Diagnostics;
use tpubridge_graph::{Summary, explain, load};
use tpubridge_proto::v1::{File, Program};

/// A request for whatever `inspect` would suggest to ask of the model.
pub fn request(content: &[u8]) -> Program {
    let model = File { name: "model".to_owned(), content: content.to_vec().into() };
    let mut request = Program::default();
    let summary = Summary::of(&model, &[]).unwrap_or_default();
    if let Some(signature) = summary.signatures.into_iter().next() {
        match signature.key {
            Some(key) => request.signature = key,
            None => {
                request.fetches = signature.outputs.into_iter().map(|each| each.name).collect();
                request.controls = signature.controls;
            }
        }
    }
    Program { model: Some(model), ..request }
}

/// Loads a model, and checks what later stages rely on.
pub fn read(content: &[u8]) {
    let request = request(content);
    let problems = load(&request).map_or_else(
        |problems| problems,
        |program| {
            assert_eq!(program.inputs.len(), program.entry.params.len());
            assert_eq!(program.output_names.len(), program.entry.results.len());
            Diagnostics(program.faults)
        },
    );
    assert_printable(&explain(&request, problems));
}

pub fn assert_printable(problems: &Diagnostics) {
    let text = problems.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

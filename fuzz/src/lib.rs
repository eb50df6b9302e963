//! What the fuzz targets share.

use tpubridge_diagnostic::Diagnostics;
use tpubridge_graph::{Summary, explain, load};
use tpubridge_mlir::Block;
use tpubridge_proto::v1::{File, Program};
use tpubridge_stablehlo::read::{Module, is_stablehlo};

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

/// Reads StableHLO, and checks what the normal form promises.
pub fn read_stablehlo(content: &[u8]) {
    let file = File { name: "model".to_owned(), content: content.to_vec().into() };
    is_stablehlo(&file.content);
    match Module::read(&file) {
        Ok(module) => module.functions.iter().for_each(|function| {
            let mut defined = 0;
            check_block(&module, &function.body, &mut defined);
            assert_eq!(defined, function.value_count);
        }),
        Err(problem) => assert_printable(&problem.into()),
    }
}

fn check_block(module: &Module, block: &Block, defined: &mut usize) {
    *defined += block.args.len();
    assert_eq!(&*block.ops.last().unwrap().name, "stablehlo.return");
    for op in &block.ops {
        assert!(op.operands.iter().all(|operand| operand < defined));
        op.regions.iter().for_each(|region| check_block(module, region, defined));
        assert_eq!(op.results, *defined..*defined + op.result_types.len());
        *defined = op.results.end;
        std::hint::black_box((op.attributes.to_string(), module.source(op)));
    }
}

pub fn assert_printable(problems: &Diagnostics) {
    let text = problems.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

//! jaxlib is the oracle: it wrote each module of `data/` in several forms, which must read the same.

mod agreement;
mod damage;
mod exports;
mod text;
mod write;

use std::fmt::Write;
use std::fs;
use std::path::Path;

use tpubridge_mlir::Block;
use tpubridge_proto::v1::File;
use tpubridge_stablehlo::read::Module;

fn file(content: impl AsRef<[u8]>) -> File {
    File { name: "model".to_owned(), content: content.as_ref().to_vec().into() }
}

fn data(path: &str) -> File {
    file(fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path)).unwrap())
}

#[track_caller]
fn assert_refused(file: &File, words: &[&str]) {
    let refusal = Module::read(file).expect_err("it is read").to_string();
    assert!(words.iter().all(|word| refusal.contains(word)), "{words:?} are not all in: {refusal}");
}

/// All of the normal form but its locations.
fn printed(module: &Module) -> String {
    let mut text = format!("module {} meshes {}\n", module.attributes, module.meshes);
    for function in &module.functions {
        let visibility = if function.is_public { "public" } else { "private" };
        writeln!(text, "{visibility} @{} {}", function.name, function.attributes).unwrap();
        for (side, all) in
            [("arg", &function.arg_attributes), ("result", &function.result_attributes)]
        {
            for (position, attributes) in
                all.iter().enumerate().filter(|(_, each)| !each.0.is_empty())
            {
                writeln!(text, "  {side} {position} {attributes}").unwrap();
            }
        }
        print_block(&function.body, "  ", &mut text);
        writeln!(text, "  -> {}", joined(&function.result_types)).unwrap();
    }
    text
}

fn joined(items: impl IntoIterator<Item: ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn print_block(block: &Block, indent: &str, text: &mut String) {
    writeln!(
        text,
        "{indent}^({})",
        joined(block.args.iter().map(|(id, ty)| format!("%{id}: {ty}")))
    )
    .unwrap();
    for op in &block.ops {
        let results =
            op.results.clone().zip(&op.result_types).map(|(id, ty)| format!("%{id}: {ty}"));
        let operands = joined(op.operands.iter().map(|id| format!("%{id}")));
        writeln!(text, "{indent}({}) = {}({operands}) {}", joined(results), op.name, op.attributes)
            .unwrap();
        op.regions.iter().for_each(|region| print_block(region, &format!("{indent}  "), text));
    }
}

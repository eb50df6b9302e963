//! Every form of a module gives one normal form.

use std::fs;
use std::path::{Path, PathBuf};

use insta::assert_snapshot;
use tpubridge_mlir::Attribute;
use tpubridge_stablehlo::read::{Module, is_stablehlo};

use crate::{data, file, printed};

fn sorted_entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// A folder for each module. `MODULES` names another such tree, as `generate.py --all` writes.
pub fn modules() -> Vec<Vec<PathBuf>> {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    let root = std::env::var_os("MODULES").map_or_else(own, PathBuf::from);
    sorted_entries(&root)
        .iter()
        .filter(|path| path.is_dir())
        .map(|folder| sorted_entries(folder))
        .collect()
}

fn normal_form(path: &Path) -> Result<String, String> {
    let file = file(fs::read(path).unwrap());
    let module = Module::read(&file).map_err(|error| format!("{}: {error}", path.display()))?;
    let names_a_dialect = file.content.windows(3).any(|word| word == b"hlo");
    assert_eq!(is_stablehlo(&file.content), names_a_dialect, "{}", path.display());
    Ok(printed(&module))
}

#[test]
fn every_form_of_a_module_reads_the_same() {
    let (modules, mut failures) = (modules(), Vec::new());
    for forms in &modules {
        let compare = || {
            let first = normal_form(&forms[0])?;
            for other in &forms[1..] {
                let found = normal_form(other)?;
                if found != first {
                    let (want, have) =
                        first.lines().zip(found.lines()).find(|(a, b)| a != b).unwrap_or_default();
                    return Err(format!(
                        "{} has\n{have:.900}\nand {} has\n{want:.900}",
                        other.display(),
                        forms[0].display()
                    ));
                }
            }
            Ok(())
        };
        failures.extend(compare().err());
    }
    assert!(!modules.is_empty());
    assert!(
        failures.is_empty(),
        "{} of {} differ:\n{}",
        failures.len(),
        modules.len(),
        failures.join("\n\n")
    );
}

#[test]
fn the_normal_form_is_flat_and_has_its_defaults() {
    for name in ["ops", "later_ops"] {
        assert_snapshot!(name, printed(&Module::read(&data(&format!("{name}.mlir"))).unwrap()));
    }
}

#[test]
fn a_constant_in_bytecode_shares_the_memory_of_the_file() {
    let cases = [
        ("resource/plain.mlirbc", 1, 0, "s16[3] {1, -2, 3}"),
        ("ops/1.0.0.mlirbc", 0, 8, "s64[2] {4, 2}"),
    ];
    for (path, function, op, expected) in cases {
        let file = data(path);
        let module = Module::read(&file).unwrap();
        let value = module.functions[function].body.ops[op].attributes.get("value");
        let Some(Attribute::Dense(_, values)) = value else { panic!("{value:?}") };
        assert_eq!(format!("{values:?}"), expected);
        assert!(file.content.as_ptr_range().contains(&values.bytes().as_ptr()));
    }
}

#[test]
fn text_and_bytecode_give_the_same_lines_of_python() {
    let script = String::from_utf8(data("generate.py").content.to_vec()).unwrap();
    let line = script.lines().position(|line| line.contains("jnp.tanh(x)")).unwrap() as u32 + 1;
    let places = |path| {
        let module = Module::read(&data(path)).unwrap();
        let mut ops = module.functions.iter().flat_map(|function| &function.body.ops);
        let tanh = ops.find(|op| &*op.name == "stablehlo.tanh").unwrap();
        let source = module.source(tanh).unwrap();
        assert_eq!((source.name.as_str(), source.line), ("generate.py", line));
        assert!(module.locations.names(tanh.location).any(|name| name == "jit(open_batch)/tanh"));
        Vec::from_iter(module.locations.frames(tanh.location).map(|(_, line)| line))
    };
    assert!(places("open_batch/pretty.mlir").len() > 1);
    assert_eq!(places("open_batch/pretty.mlir"), places("open_batch/export.jax"));
}

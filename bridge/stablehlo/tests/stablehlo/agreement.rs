//! Every form of a module gives one normal form.

use std::fs;
use std::path::{Path, PathBuf};

use tpubridge_stablehlo::read::{Module, is_stablehlo};

use crate::{file, printed};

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

//! The weights of the example SavedModel, whole and damaged.

use std::fs;
use std::path::Path;

use tpubridge_diagnostic::Result;
use tpubridge_graph::{Checkpoint, InputKind, read_model};
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

use crate::sound;

const INDEX: &str = "variables/variables.index";
const DATA: &str = "variables/variables.data-00000-of-00001";

fn copy_of_example() -> tempfile::TempDir {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/classifier");
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir(copy.path().join("variables")).unwrap();
    for name in ["saved_model.pb", INDEX, DATA] {
        fs::copy(example.join(name), copy.path().join(name)).unwrap();
    }
    copy
}

fn weights(folder: &Path) -> Result<Vec<Literal>> {
    let request = v1::Program { model: Some(read_model(folder)?), ..Default::default() };
    let mut checkpoint = Checkpoint::of(&request);
    let inputs = sound(&request).inputs;
    let variables = inputs.iter().filter(|input| input.kind == InputKind::Variable);
    variables.map(|input| checkpoint.read(input).map(Option::unwrap)).collect()
}

#[test]
fn each_variable_is_read_from_its_own_place_in_the_shard() {
    let folder = copy_of_example();
    let (weights, data) =
        (weights(folder.path()).unwrap(), fs::read(folder.path().join(DATA)).unwrap());
    let place =
        |value: &Literal| data.windows(value.bytes().len()).position(|at| at == value.bytes());
    let places: std::collections::BTreeSet<usize> = weights.iter().filter_map(place).collect();
    assert!(weights.len() > 1 && places.len() == weights.len());
}

#[test]
fn no_damage_to_the_index_or_the_data_gives_other_weights() {
    let folder = copy_of_example();
    let expected = weights(folder.path()).unwrap();
    for (name, step) in [(INDEX, 7), (DATA, 211)] {
        let path = folder.path().join(name);
        let whole = fs::read(&path).unwrap();
        let mut refusals = 0;
        for position in (0..whole.len()).step_by(step) {
            let mut flipped = whole.clone();
            flipped[position] ^= 0x10;
            for damaged in [&flipped[..], &whole[..position]] {
                fs::write(&path, damaged).unwrap();
                match weights(folder.path()) {
                    Ok(read) => assert_eq!(read, expected),
                    Err(error) => refusals += usize::from(error.to_string().contains(name)),
                }
            }
        }
        assert!(refusals > whole.len() / step, "{name}: only {refusals} refusals");
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn loading_needs_no_weights() {
    let folder = copy_of_example();
    fs::remove_dir_all(folder.path().join("variables")).unwrap();
    sound(&v1::Program { model: read_model(folder.path()).ok(), ..Default::default() });
    assert!(weights(folder.path()).unwrap_err().to_string().contains(INDEX));
}

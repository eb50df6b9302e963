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
    let checkpoint = Checkpoint::of(&request);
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

/// The same index, with each block compressed as TensorFlow's table builder can.
fn with_snappy(index: &[u8]) -> Vec<u8> {
    use prost::encoding::{decode_varint, encode_varint};
    let mut footer = &index[index.len() - 48..];
    let [data_end, _, start, size] = [0; 4].map(|_| decode_varint(&mut footer).unwrap() as usize);
    let mut file = Vec::new();
    let mut add = |block: &[u8]| {
        let packed = [snap::raw::Encoder::new().compress_vec(block).unwrap(), vec![1]].concat();
        let mut handle = Vec::new();
        encode_varint(file.len() as u64, &mut handle);
        encode_varint(packed.len() as u64 - 1, &mut handle);
        file.extend(&packed);
        file.extend(
            crc32c::crc32c(&packed).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes(),
        );
        handle
    };
    // The example has one block of data, so its index block has one entry.
    let (data, old) = (add(&index[..data_end - 5]), &index[start..][..size]);
    let entry =
        [&[0, old[1], data.len() as u8], &old[3..][..old[1].into()], &data, &old[size - 8..]];
    let mut footer = [data.clone(), add(&entry.concat())].concat();
    footer.resize(40, 0);
    [&file, &footer, &index[index.len() - 8..]].concat()
}

#[test]
fn an_index_may_be_compressed_with_snappy() {
    let folder = copy_of_example();
    let (expected, path) = (weights(folder.path()).unwrap(), folder.path().join(INDEX));
    fs::write(&path, with_snappy(&fs::read(&path).unwrap())).unwrap();
    assert_eq!(weights(folder.path()).unwrap(), expected);
}

#[test]
fn a_damaged_index_is_read_once_for_all_variables() {
    let folder = copy_of_example();
    let (path, model) = (folder.path().join(INDEX), read_model(folder.path()).unwrap());
    let request = v1::Program { model: Some(model), ..Default::default() };
    let (whole, inputs) = (fs::read(&path).unwrap(), sound(&request).inputs);
    let variable = inputs.iter().find(|input| input.kind == InputKind::Variable).unwrap();
    let checkpoint = Checkpoint::of(&request);
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    let first = checkpoint.read(variable).unwrap_err();
    fs::write(&path, whole).unwrap();
    assert_eq!(checkpoint.read(variable), Err(first));
}

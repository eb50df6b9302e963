//! A checkpoint's index, and the reading of whole and sliced tensors by it.
//!
//! The input is an index. Checksums would stop nearly every mutation at the door, so the harness
//! corrects that of each block first. The shards are those of the SavedModel in `FUZZ_MODEL`, or
//! else of the example.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use prost::encoding::decode_varint;
use tempfile::TempDir;
use tpubridge_graph::{Checkpoint, Input, Saved, load, read_model};
use tpubridge_proto::v1::Program;

static MODEL: LazyLock<(TempDir, Program, Vec<Input>)> = LazyLock::new(|| {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/classifier");
    let source = PathBuf::from(env::var_os("FUZZ_MODEL").unwrap_or(example.into()));
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir(copy.path().join("variables")).unwrap();
    let files = fs::read_dir(source.join("variables")).unwrap().map(|file| file.unwrap().path());
    for file in files.chain([source.join("saved_model.pb")]) {
        fs::copy(&file, copy.path().join(file.strip_prefix(&source).unwrap())).unwrap();
    }
    let request = Program { model: read_model(copy.path()).ok(), ..Program::default() };
    let mut inputs = load(&request).unwrap().inputs;
    inputs.retain(|input| input.saved.is_some());
    // By object, each input takes the path through the checkpoint's own object graph, and the
    // model is not parsed again for each index.
    let by_object = |position| inputs.iter().map(move |input| (position, input.clone()));
    let inputs = (0..12).flat_map(by_object);
    let inputs = inputs.map(|(at, input)| Input { saved: Some(Saved::Object(at)), ..input });
    (copy, request, inputs.collect())
});

/// Corrects the checksum of the block that `handle` points at, and passes the handle.
fn seal(index: &mut [u8], handle: &mut &[u8]) -> Option<Vec<u8>> {
    let (offset, size) = (decode_varint(handle).ok()?, decode_varint(handle).ok()?);
    let rest = index.get_mut(offset as usize..)?;
    let (block, rest) = rest.split_at_mut_checked(size.checked_add(1)? as usize)?;
    let masked = crc32c::crc32c(block).rotate_right(15).wrapping_add(0xa282_ead8);
    *rest.first_chunk_mut()? = masked.to_le_bytes();
    Some(block.to_vec())
}

fn seal_all(index: &mut [u8]) -> Option<()> {
    let footer = *index.last_chunk::<48>()?;
    let mut handles = &footer[..];
    seal(index, &mut handles);
    let pointers = seal(index, &mut handles)?;
    // The first entry: three lengths of a byte each, its key, and the first data block's handle.
    seal(index, &mut pointers.get(3 + usize::from(*pointers.get(1)?)..)?).map(drop)
}

libfuzzer_sys::fuzz_target!(|index: &[u8]| {
    let (folder, request, inputs) = &*MODEL;
    let mut index = index.to_vec();
    seal_all(&mut index);
    fs::write(folder.path().join("variables/variables.index"), index).unwrap();
    let checkpoint = Checkpoint::of(request);
    for input in inputs {
        if let Ok(Some(value)) = checkpoint.read(input) {
            assert_eq!(value.dims(), input.dims);
        }
    }
});

//! Generates the message types with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schemas");
    let mut files = Vec::new();
    for package in ["tensorflow", "xla", "tpubridge/v1", "tpubridge/bundle/v1"] {
        for entry in fs::read_dir(PathBuf::from("schemas").join(package))? {
            files.push(entry?.path());
        }
    }
    files.sort();
    let descriptors = protox::compile(files, ["schemas"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let mut api = descriptors.clone();
    api.file.retain(|file| file.package().starts_with("tpubridge."));
    api.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(out.join("api.bin"), api.encode_to_vec())?;

    prost_build::Config::new()
        // Large tensors and executables stay slices of the buffer that they arrived in.
        .bytes(["."])
        // Maps encode in key order, which keeps output deterministic.
        .btree_map(["."])
        // These are rare and large, and would widen every attribute or instruction.
        .boxed(".tensorflow.AttrValue.value.list")
        .boxed(".tensorflow.AttrValue.value.tensor")
        .boxed(".xla.HloInstructionProto.literal")
        .compile_fds(descriptors)?;
    Ok(())
}

//! Generates the client and server stubs over the message types of `tpubridge-proto`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../schemas/tpubridge/v1/service.proto");
    let descriptors = protox::compile(["tpubridge/v1/service.proto"], ["../schemas"])?;
    tonic_prost_build::configure()
        .extern_path(".tpubridge.v1", "::tpubridge_proto::v1")
        .compile_fds(descriptors)?;
    Ok(())
}

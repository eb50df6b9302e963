//! Damaged files are refused, or read as some module, and never panic. `fuzz/` does this at length.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tpubridge_diagnostic::Code;
use tpubridge_mlir::bytecode::MAGIC;
use tpubridge_stablehlo::read::{Module, is_stablehlo};

use crate::{assert_refused, data, file, printed};

#[test]
fn no_mutation_panics() {
    let paths = [
        "ops.mlir",
        "later_ops.mlir",
        "later_ops/generic.mlir",
        "resource.mlir",
        "resource/plain.mlirbc",
        "ops/0.9.0.mlirbc",
        "ops/1.17.0.mlirbc",
        "later_ops/1.17.0.mlirbc",
        "sharded/export.jax",
    ];
    let mut rng = StdRng::seed_from_u64(0);
    for path in paths {
        let (sound, mut read) = (data(path).content, 0);
        for _ in 0..400 {
            let mut bytes = sound.to_vec();
            let [at, other] = [(); 2].map(|()| rng.random_range(..bytes.len()));
            match rng.random_range(0..5) {
                0 => _ = bytes.remove(at),
                1 => bytes[at] = rng.random(),
                2 => bytes[at] ^= 1 << rng.random_range(0..8),
                3 => bytes[at..]
                    .iter_mut()
                    .take(9)
                    .enumerate()
                    .for_each(|(n, byte)| *byte = if n == 0 { 0 } else { 0xff }),
                _ => bytes[at] = bytes[other],
            }
            let file = file(bytes);
            is_stablehlo(&file.content);
            match Module::read(&file) {
                Ok(module) => read += usize::from(printed(&module).contains("stablehlo.return")),
                Err(error) => {
                    assert!(error.code() != Code::Internal && error.to_string().contains("model"))
                }
            }
        }
        assert!(read > 4, "only {read} mutations of {path} were read to their end");
    }
}

#[test]
fn an_artifact_that_is_cut_anywhere_is_refused() {
    let whole = data("later_ops/1.17.0.mlirbc").content;
    (MAGIC.len()..whole.len())
        .for_each(|length| assert_refused(&file(&whole[..length]), &["bad-file"]));
}

fn replaced(path: &str, old: &[u8], new: &[u8]) -> tpubridge_proto::v1::File {
    let mut bytes = data(path).content.to_vec();
    let at = bytes.windows(old.len()).position(|found| found == old).unwrap();
    bytes[at..at + old.len()].copy_from_slice(new);
    file(bytes)
}

#[test]
fn what_is_too_new_is_refused_by_name() {
    let artifact = "ops/1.17.0.mlirbc";
    assert_refused(&replaced(artifact, b"v1.17.0", b"v1.18.0"), &["1.18.0", "0.9.0 to 1.17.0"]);
    assert_refused(&replaced(artifact, b"ML\xefR\x0d", b"ML\xefR\x0f"), &["version 7", "is 6"]);
    assert_refused(&replaced(artifact, b"clamp_v1", b"clamp_v2"), &["`vhlo.clamp_v2`", "at byte"]);
    assert_refused(
        &replaced(artifact, b"gather_v2", b"gather_v3"),
        &["`vhlo.gather_v3`", "at byte"],
    );
}

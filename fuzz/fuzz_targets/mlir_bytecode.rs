//! MLIR bytecode in TensorFlow's dialects, and the import of what it holds.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| if bytes.starts_with(b"ML\xefR") {
    tpubridge_fuzz::read(bytes)
});

//! MLIR text, and the import of what it spells.
#![no_main]

// The comment makes any text count as MLIR.
libfuzzer_sys::fuzz_target!(|text: &[u8]| tpubridge_fuzz::read(&[b"//\n", text].concat()));

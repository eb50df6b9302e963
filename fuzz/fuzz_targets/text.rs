//! Protobuf's text format, and the import of what it spells.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| tpubridge_fuzz::read(text));

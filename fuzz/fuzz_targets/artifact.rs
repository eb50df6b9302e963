//! A portable artifact of StableHLO, through to the normal form.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| if bytes.starts_with(b"ML\xefR") {
    tpubridge_fuzz::read_stablehlo(bytes)
});

//! StableHLO text, through to the normal form.
#![no_main]

// The comment makes any bytes count as text.
libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    tpubridge_fuzz::read_stablehlo(&[b"//\n", text].concat())
});

//! A `jax.export` file, through to the normal form.
#![no_main]

// Such a file starts with the small offset of its root.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| if let [_, _, 0, 0, ..] = bytes {
    tpubridge_fuzz::read_stablehlo(bytes)
});

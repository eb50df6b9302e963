//! Builds `tpu.c`, the plugin that stands in for libtpu.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tpubridge_pjrt::{Platform, PluginFile};

/// The library, for `--plugin`.
pub static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let cpu = PluginFile::fetch(Platform::Cpu, None, &mut |_| ()).unwrap().path;
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Another test process may have the last one loaded, so it is replaced and not rewritten.
    let built = folder.join(format!("stand-in-{}.so", std::process::id()));
    let output = Command::new("cc")
        .args(["-shared", "-fPIC", "-w", "-include"])
        .arg(cpu.with_file_name("pjrt_c_api.h"))
        .arg(format!("-DCPU_PLUGIN={cpu:?}"))
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand_in/tpu.c"), "-ldl", "-o"])
        .arg(&built)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let library = folder.join("stand-in.so");
    fs::rename(built, &library).unwrap();
    library
});

//! Fetching plugins, with a stand-in for pip and an empty cache folder.

use std::{
    env,
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use tpubridge_pjrt::{Platform, PluginFile};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::support::{Scratch, assert_holds, exited};

/// This version has no pinned checksum, so the stand-in's wheel is taken. It then fails to load.
const UNPINNED: &str = "compile @classifier --libtpu 9.9 -o out";
const LIBRARY: &str = "home/tpubridge/plugins/libtpu-9.9/libtpu.so";

/// A folder whose `python3` notes each call, waits while `hold` exists, and saves a small wheel.
fn with_pip() -> Scratch {
    let scratch = Scratch::new();
    let mut wheel = ZipWriter::new(File::create(scratch.path("wheel.whl")).unwrap());
    wheel.start_file("libtpu/libtpu.so", SimpleFileOptions::default()).unwrap();
    wheel.write_all(b"library").unwrap();
    wheel.finish().unwrap();
    scratch.write(
        "bin/python3",
        "#!/bin/sh\necho call >> calls\nwhile [ -e hold ]; do sleep 0.05; done\n\
         for dest; do :; done\nmkdir \"$dest\" && cp wheel.whl \"$dest\"\n",
    );
    fs::set_permissions(scratch.path("bin/python3"), Permissions::from_mode(0o755)).unwrap();
    scratch
}

fn fresh_machine(scratch: &Scratch, line: &str) -> Command {
    let mut command = scratch.command(line);
    let path = format!("{}:{}", scratch.path("bin").display(), env::var("PATH").unwrap());
    command.env("XDG_CACHE_HOME", scratch.path("home")).env("PATH", path);
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

fn wait_until(condition: impl Fn() -> bool) {
    let mut patience = 0..3000;
    while !condition() {
        assert!(patience.next().is_some(), "waited a minute in vain");
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn two_processes_fetch_once() {
    let scratch = with_pip();
    scratch.write("hold", "");
    let first = fresh_machine(&scratch, UNPINNED).spawn().unwrap();
    wait_until(|| scratch.path("calls").exists());
    let log = File::create(scratch.path("log")).unwrap();
    let mut second = fresh_machine(&scratch, UNPINNED).stderr(log).spawn().unwrap();
    wait_until(|| scratch.read("log").contains("Waiting for another process"));
    fs::remove_file(scratch.path("hold")).unwrap();
    second.wait().unwrap();
    let (_, said) = exited(1, first.wait_with_output().unwrap());
    assert_holds(&said, &["Fetching libtpu 9.9", "Google Cloud terms", "can't be loaded"]);
    assert_eq!((scratch.read("calls"), scratch.read(LIBRARY)), ("call\n".into(), "library".into()));
}

#[test]
fn an_interrupted_fetch_leaves_nothing_that_counts() {
    let scratch = with_pip();
    scratch.write("hold", "");
    let mut first = fresh_machine(&scratch, UNPINNED).spawn().unwrap();
    wait_until(|| scratch.path("calls").exists());
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(!scratch.path(LIBRARY).exists());
    fs::remove_file(scratch.path("hold")).unwrap();
    fresh_machine(&scratch, UNPINNED).output().unwrap();
    assert_eq!(scratch.read(LIBRARY), "library");
    assert_eq!(scratch.list("home/tpubridge/plugins"), ["libtpu-9.9", "libtpu-9.9.lock"]);
}

#[test]
fn a_wheel_with_another_checksum_is_not_unpacked() {
    let scratch = with_pip();
    let (_, said) =
        exited(1, fresh_machine(&scratch, "compile @classifier -o out").output().unwrap());
    assert_holds(&said, &["checksum"]);
    assert!(!scratch.path("home/tpubridge/plugins/libtpu-0.0.55").exists());
}

#[test]
fn with_no_pip_the_message_leads_to_a_plugin_by_path() {
    let scratch = Scratch::new();
    let run = "run @classifier --inputs @classifier.inputs.npz --outputs o.npz";
    let offline = || {
        let mut command = fresh_machine(&scratch, run);
        command.env("PATH", scratch.path("tmp"));
        command
    };
    assert_holds(&exited(1, offline().output().unwrap()).1, &["install pip", "--plugin"]);
    let plugin = PluginFile::fetch(Platform::Cpu, None, &mut |_| ()).unwrap();
    exited(0, offline().arg("--plugin").arg(plugin.path).output().unwrap());
    scratch.assert_close("o.npz", "@classifier.expected.npz");
}

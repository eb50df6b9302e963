//! Downloads a plugin's wheel with the user's own pip, so that their index, proxy and certificates
//! apply, and unpacks it.
//!
//! A plugin's folder appears by one rename, after its checksum has been verified. So a library that
//! exists is whole, and starting up costs one `stat`.

use std::{
    env::consts::{ARCH, OS},
    fmt,
    fs::{self, File, TryLockError},
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};
use tpubridge_diagnostic::{Diagnostic, Result, ensure, error};

use crate::{LIBTPU_VERSIONS, Platform};

/// Package, version and the SHA-256 of its wheel for x86-64.
const PINNED: [(&str, &str, &str); 4] = [
    ("libtpu", "0.0.55", "42f11fcd905b03e50d555eb1abfe769a1483695a30cd80e52f7c6c86b8902abc"),
    ("libtpu", "0.0.42.1", "4d9975c446f594b0b517510b3db2fc9df65acd9a08f253c638fff5eb6bce163e"),
    ("xla-cpu-pjrt", "0.0.1", "55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc"),
    (
        "jax-cuda13-pjrt",
        "0.11.2",
        "e5ff589d43064913bb74027682d89639c7ea48f9f81c2bae6fc75117e913f93e",
    ),
];

pub struct Wheel<'a> {
    package: &'static str,
    pub version: &'a str,
    /// What to unpack, the library first.
    members: &'static [&'static str],
    licence: &'static str,
}

impl<'a> Wheel<'a> {
    pub fn of(platform: Platform, libtpu: Option<&'a str>) -> Result<Wheel<'a>> {
        let wheel = match platform {
            Platform::Tpu => Wheel {
                package: "libtpu",
                version: libtpu.unwrap_or(LIBTPU_VERSIONS[0]),
                members: &["libtpu/libtpu.so"],
                licence: "the Google Cloud terms of service (https://cloud.google.com/terms), \
                          which you accept by using it",
            },
            Platform::Cpu => Wheel {
                package: "xla-cpu-pjrt",
                version: "0.0.1",
                members: &[
                    "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
                    "xla_plugins/xla_cpu_pjrt/include/pjrt_c_api.h",
                ],
                licence: "the Apache License 2.0",
            },
            Platform::Cuda => Wheel {
                package: "jax-cuda13-pjrt",
                version: "0.11.2",
                members: &["jax_plugins/xla_cuda13/xla_cuda_plugin.so"],
                licence: "the Apache License 2.0",
            },
        };
        // The version becomes part of a folder's name and of pip's arguments.
        let is_part =
            |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric());
        ensure!(
            wheel.version.len() <= 64 && wheel.version.split('.').all(is_part),
            BadRequest,
            "`{}` is not a version of libtpu, such as {}",
            wheel.version,
            LIBTPU_VERSIONS.join(" or ")
        );
        Ok(wheel)
    }

    fn sha256(&self) -> Option<&'static str> {
        PINNED.iter().find(|pin| (pin.0, pin.1) == (self.package, self.version)).map(|pin| pin.2)
    }

    fn unavailable(&self, cause: impl fmt::Display) -> Diagnostic {
        error!(PluginUnavailable, "{self} can't be fetched: {cause}")
    }

    fn offline_advice(&self) -> String {
        format!(
            "run `pip download {}=={}` on another machine, unzip `{}` from the wheel and name it \
             with --plugin",
            self.package, self.version, self.members[0]
        )
    }
}

impl fmt::Display for Wheel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.package, self.version)
    }
}

fn file_name(member: &str) -> &str {
    member.rsplit('/').next().unwrap_or(member)
}

/// The path of the wheel's library under `plugins`, fetched if it is not there yet.
pub fn ensure(
    wheel: &Wheel<'_>,
    plugins: &Path,
    progress: &mut dyn FnMut(&str),
) -> Result<PathBuf> {
    let name = format!("{}-{}", wheel.package, wheel.version);
    let folder = plugins.join(&name);
    let library = folder.join(file_name(wheel.members[0]));
    if library.is_file() {
        return Ok(library);
    }
    if (OS, ARCH) != ("linux", "x86_64") {
        return Err(wheel
            .unavailable(format!("it is for Linux on x86-64, and this is {OS} on {ARCH}"))
            .help("compile on such a machine through --server, or name a plugin with --plugin"));
    }
    let unwritable = |cause: io::Error| {
        (wheel.unavailable(cause).in_file(plugins.display().to_string()))
            .help("make room, or set XDG_CACHE_HOME to a folder that can be written")
    };

    // The system releases the lock when its holder dies.
    fs::create_dir_all(plugins).map_err(unwritable)?;
    let lock = File::create(plugins.join(format!("{name}.lock"))).map_err(unwritable)?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        progress(&format!("Waiting for another process that is fetching {wheel}"));
        lock.lock().map_err(unwritable)?;
    }
    if library.is_file() {
        return Ok(library);
    }

    // What an interrupted fetch left is swept away. Its pip may still be running, so each attempt
    // has a folder of its own.
    let attempts = plugins.join(format!("{name}.partial"));
    let _ = fs::remove_dir_all(&attempts);
    fs::create_dir_all(&attempts).map_err(unwritable)?;
    let attempt = tempfile::tempdir_in(&attempts).map_err(unwritable)?;

    progress(&format!("Fetching {wheel} with pip into {}, once", folder.display()));
    progress(&format!("{wheel} is under {}", wheel.licence));
    let archive = download(wheel, attempt.path(), progress)?;
    match wheel.sha256() {
        Some(pinned) => {
            let found = sha256(&archive).map_err(unwritable)?;
            if found != pinned {
                return Err(wheel
                    .unavailable(format!("its checksum is {found}, not {pinned}"))
                    .help("see which index pip uses, with `python3 -m pip config list`"));
            }
        }
        None => progress(&format!("No checksum is pinned for {wheel}: trusting pip's index")),
    }
    progress(&format!("Unpacking {wheel}"));
    let unpacked = attempt.path().join("unpacked");
    unpack(wheel, &archive, &unpacked).map_err(unwritable)?;
    // A folder can be here without its library only if someone deleted that.
    let _ = fs::remove_dir_all(&folder);
    fs::rename(unpacked, &folder).map_err(unwritable)?;
    let _ = fs::remove_dir_all(&attempts);
    Ok(library)
}

/// Runs pip in `folder`, and returns the wheel's path.
fn download(wheel: &Wheel<'_>, folder: &Path, progress: &mut dyn FnMut(&str)) -> Result<PathBuf> {
    const REPORT_EVERY: Duration = Duration::from_secs(3);
    let failed = |cause: io::Error| wheel.unavailable(cause);
    let no_pip = || {
        wheel.unavailable("`python3 -m pip` is not installed").help(format!(
            "install pip (on Debian, `apt install python3-pip`); or {}",
            wheel.offline_advice()
        ))
    };
    let (log, wheels) = (folder.join("pip.log"), folder.join("wheels"));
    let mut pip = Command::new("python3")
        .args(["-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--no-cache-dir"])
        .args(["--no-input", "--disable-pip-version-check", "--python-version=3.11"])
        .args(["--platform=manylinux_2_31_x86_64", "--platform=manylinux_2_27_x86_64"])
        .arg(format!("{}=={}", wheel.package, wheel.version))
        .arg("--dest")
        .arg(&wheels)
        // pip downloads into its temporary folder, where we can watch the file grow.
        .env("TMPDIR", folder)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&log).map_err(failed)?)
        .spawn()
        .map_err(|_| no_pip())?;

    let mut reported = Instant::now();
    let status = loop {
        if let Some(status) = pip.try_wait().map_err(failed)? {
            break status;
        }
        if reported.elapsed() >= REPORT_EVERY {
            progress(&format!("{wheel}: {} MB so far", largest_file(folder) / 1_000_000));
            reported = Instant::now();
        }
        thread::sleep(Duration::from_millis(50));
    };
    if !status.success() {
        let log = fs::read_to_string(log).unwrap_or_default();
        if log.contains("No module named pip") {
            return Err(no_pip());
        }
        let last_lines = log.lines().skip(log.lines().count().saturating_sub(3));
        return Err(last_lines
            .fold(wheel.unavailable("pip failed"), Diagnostic::note)
            .help(format!("check pip's network access; or {}", wheel.offline_advice())));
    }
    let saved = fs::read_dir(wheels).map_err(failed)?.next();
    Ok(saved.ok_or_else(|| wheel.unavailable("pip saved no wheel"))?.map_err(failed)?.path())
}

fn largest_file(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => {
            entries.flatten().map(|entry| largest_file(&entry.path())).max().unwrap_or(0)
        }
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

fn unpack(wheel: &Wheel<'_>, archive: &Path, folder: &Path) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(File::open(archive)?)?;
    fs::create_dir(folder)?;
    for member in wheel.members {
        let file = File::create(folder.join(file_name(member)))?;
        let mut writer = io::BufWriter::with_capacity(1 << 20, file);
        io::copy(&mut archive.by_name(member)?, &mut writer)?;
        // Otherwise a power cut could keep the rename and lose the content.
        writer.into_inner()?.sync_all()?;
    }
    Ok(())
}

/// A file's SHA-256, in hex.
pub fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut chunk) = (File::open(path)?, Sha256::new(), vec![0; 1 << 20]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            size => hasher.update(&chunk[..size]),
        }
    }
}

//! Running the binary in a scratch folder, and the files that tests hand it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use npyz::{NpyFile, WriteOptions, WriterBuilder};
use serde_json::Value;
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

use crate::stand_in::STAND_IN;

/// A folder outside the checkout. In a command line, `@` stands for `examples/`, and `--stand-in`
/// names the plugin that stands in for libtpu.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        let scratch = Scratch(tempfile::tempdir().unwrap());
        fs::create_dir(scratch.path("tmp")).unwrap();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        match name.strip_prefix('@') {
            Some(example) => {
                Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(example)
            }
            None => self.0.path().join(name),
        }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tpubridge"));
        let expand = |word: &str| match word {
            "--stand-in" => format!("--plugin={}", STAND_IN.display()).into(),
            _ if word.starts_with('@') => self.path(word),
            _ => word.into(),
        };
        command.args(line.split_whitespace().map(expand)).current_dir(&self.0);
        command.env_remove("TPUBRIDGE_SERVER").env("TPUBRIDGE_CACHE", self.path("cache"));
        command.env("TMPDIR", self.path("tmp"));
        command
    }

    /// Standard output and standard error of a command that must exit with `status`.
    #[track_caller]
    pub fn expect(&self, status: i32, line: &str) -> (String, String) {
        exited(status, self.command(line).output().unwrap())
    }

    /// Standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.expect(0, line).0
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// The command must be refused, with a message that holds all of `words`.
    #[track_caller]
    pub fn refused(&self, line: &str, words: &[&str]) {
        assert_holds(&self.expect(1, line).1, words);
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn manifest(&self, bundle: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{bundle}/manifest.json"))).unwrap()
    }

    /// Saves vectors of int32.
    pub fn save_npz(&self, name: &str, arrays: &[(&str, &[i32])]) {
        let mut archive = ZipWriter::new(File::create(self.path(name)).unwrap());
        for (name, values) in arrays {
            archive.start_file(format!("{name}.npy"), SimpleFileOptions::default()).unwrap();
            let options = WriteOptions::new().default_dtype().shape(&[values.len() as u64]);
            let mut writer = options.writer(&mut archive).begin_nd().unwrap();
            writer.extend(values.iter().copied()).unwrap();
            writer.finish().unwrap();
        }
        archive.finish().unwrap();
    }

    /// Each array's shape and elements.
    pub fn load_npz(&self, name: &str) -> BTreeMap<String, (Vec<u64>, Vec<f64>)> {
        let mut archive = ZipArchive::new(File::open(self.path(name)).unwrap()).unwrap();
        let count = archive.len();
        let load = |index| {
            let entry = archive.by_index(index).unwrap();
            let name = entry.name().unwrap().trim_end_matches(".npy").to_owned();
            let array = NpyFile::new(entry).unwrap();
            let shape = array.shape().to_vec();
            let values = match array.dtype().descr().as_str() {
                "'<f4'" => array.into_vec::<f32>().unwrap().into_iter().map(f64::from).collect(),
                "'<i4'" => array.into_vec::<i32>().unwrap().into_iter().map(f64::from).collect(),
                _ => array.into_vec::<i64>().unwrap().into_iter().map(|n| n as f64).collect(),
            };
            (name, (shape, values))
        };
        (0..count).map(load).collect()
    }

    #[track_caller]
    pub fn assert_close(&self, got: &str, expected: &str) {
        let (got, expected) = (self.load_npz(got), self.load_npz(expected));
        assert_eq!(got.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
        for (name, (shape, values)) in expected {
            assert_eq!(got[&name].0, shape, "{name}");
            for (got, want) in got[&name].1.iter().zip(values) {
                assert!(
                    (got - want).abs() <= 1e-5 * (1.0 + want.abs()),
                    "{name}: {got}, not {want}"
                );
            }
        }
    }
}

#[track_caller]
pub fn exited(status: i32, output: Output) -> (String, String) {
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
    (stdout, stderr)
}

#[track_caller]
pub fn assert_holds(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "`{word}` is not in:\n{text}");
    }
}

/// A node of a text GraphDef, with attributes that are all types.
pub fn node(name: &str, op: &str, inputs: &[&str], types: &[(&str, &str)]) -> String {
    let attr =
        |(key, dtype): &(&str, &str)| format!("attr {{ key: {key:?} value {{ type: {dtype} }} }} ");
    let attrs: String = types.iter().map(attr).collect();
    format!("node {{ name: {name:?} op: {op:?} input: {inputs:?} {attrs}}}\n")
}

/// `name = op(x, ...)` on float32 placeholders of any shape.
pub fn one_op_graph(name: &str, op: &str, inputs: &[&str]) -> String {
    let input = |name: &&str| node(name, "Placeholder", &[], &[("dtype", "DT_FLOAT")]);
    inputs.iter().map(input).collect::<String>() + &node(name, op, inputs, &[("T", "DT_FLOAT")])
}

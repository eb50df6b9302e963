//! Where bundles may be written, and that they read back.

use std::fs;

use tpubridge_client::bundle::Bundle;
use tpubridge_proto::v1;

use crate::support::Scratch;

const LOWER: &str = "lower @train_step.pb --fetch loss -o";

#[test]
fn a_bundle_reads_back_as_it_was_written() {
    let scratch = Scratch::new();
    let manifest = scratch.json("compile @train_step.pb --fetch loss --target cpu -o out");
    let bundle = Bundle::load(&scratch.path("out")).unwrap();
    assert_eq!(bundle.save(&scratch.path("copy")).unwrap(), manifest);
    assert_eq!(Bundle::load(&scratch.path("copy")).unwrap(), bundle);
}

#[test]
fn what_is_not_a_bundle_is_not_overwritten() {
    let scratch = Scratch::new();
    for file in ["notes/todo.txt", "app/manifest.json", "file"] {
        scratch.write(file, r#"{"name": "mine"}"#);
        let folder = file.split('/').next().unwrap();
        scratch.refused(&format!("{LOWER} {folder}"), &[folder, "not overwritten"]);
        assert_eq!(scratch.read(file), r#"{"name": "mine"}"#);
    }
}

#[test]
fn replacing_a_bundle_drops_its_old_files_and_keeps_the_users() {
    let scratch = Scratch::new();
    scratch.ok(&format!("{LOWER} fresh"));
    let mut wanted = scratch.list("fresh");
    for own_file in [None, Some("report.html")] {
        scratch.ok("compile @train_step.pb --fetch loss --target cpu -o deep/out");
        own_file.inspect(|name| scratch.write(&format!("deep/out/{name}"), "mine"));
        scratch.ok(&format!("{LOWER} deep/out"));
        wanted.extend(own_file.map(str::to_owned));
        assert_eq!(
            (scratch.list("deep/out"), scratch.list("deep")),
            (wanted.clone(), vec!["out".into()])
        );
    }
}

#[test]
fn a_refusal_leaves_the_earlier_bundle_as_it_was() {
    let scratch = Scratch::new();
    let before = scratch.json(&format!("{LOWER} out"));
    scratch.refused("compile @train_step.pb --fetch loss --target cpu,v5e-1 -o out", &["replica"]);
    assert_eq!(scratch.manifest("out"), before);
}

#[test]
fn cluster_names_stay_inside_the_folder_and_apart() {
    let scratch = Scratch::new();
    let names = ["../up", "/abs", "a/b", "a_b", "A_B", "", ".", &"long".repeat(100)];
    let cluster = |name: &str| v1::Cluster {
        name: name.into(),
        hlo: format!("hlo of {name}").into(),
        ..Default::default()
    };
    let program = v1::LoweredProgram { clusters: names.map(cluster).into(), ..Default::default() };
    let compilation = v1::Compilation { program: Some(program), ..Default::default() };
    let bundle = Bundle { compilation, ..Default::default() };
    bundle.save(&scratch.path("deep/out")).unwrap();
    assert_eq!((scratch.list("deep").len(), scratch.list("deep/out").len()), (1, names.len() + 1));
    assert_eq!(Bundle::load(&scratch.path("deep/out")).unwrap(), bundle);
}

#[test]
fn a_manifest_cannot_reach_outside_its_folder() {
    let scratch = Scratch::new();
    let mut manifest = scratch.json(&format!("{LOWER} out"));
    fs::rename(scratch.path("out/cluster.hlo.pb"), scratch.path("outside")).unwrap();
    manifest["clusters"][0]["hlo"] = "../outside".into();
    scratch.write("out/manifest.json", manifest.to_string());
    assert!(Bundle::load(&scratch.path("out")).unwrap_err().message.contains("../outside"));
    scratch.ok(&format!("{LOWER} out"));
    assert!(scratch.path("outside").exists());
}

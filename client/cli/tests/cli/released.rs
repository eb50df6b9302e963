//! Bundles and a cache that a release wrote, which must open in every later build.
//! `released/README.md` says how they were made.

use std::{fs, process::Command};

use serde_json::Value;
use sha2::{Digest, Sha256};
use tpubridge_client::bundle::Bundle;

use crate::support::{Scratch, assert_holds};

/// A copy of what commit f3dc835 wrote: reading a cache touches its entries.
fn released() -> Scratch {
    let scratch = Scratch::new();
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/f3dc835/.");
    let copied = Command::new("cp").args(["-r", stored]).arg(scratch.path("")).status();
    assert!(copied.unwrap().success());
    scratch
}

#[test]
fn its_bundles_run() {
    let scratch = released();
    scratch.ok("run step --inputs @train_step.inputs.npz --outputs o.npz");
    scratch.assert_close("o.npz", "@train_step.expected.npz");
    scratch.ok(
        "run classifier --variables @classifier --inputs @classifier.inputs.npz --outputs o.npz",
    );
    scratch.assert_close("o.npz", "@classifier.expected.npz");

    // `y = x * [3, 4]`, with that constant lifted.
    for (bucket, x, y) in [(0, &[5, 6][..], [15.0, 24.0]), (1, &[2], [6.0, 8.0])] {
        scratch.save_npz("x.npz", &[("x", x)]);
        scratch.ok(&format!("run buckets/cpu-bucket{bucket} --inputs x.npz --outputs o.npz"));
        assert_eq!(scratch.load_npz("o.npz")["y:0"].1, y);
    }
}

/// Later builds may add fields, but change none.
#[track_caller]
fn assert_kept(old: &Value, new: &Value) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| {
            assert_kept(value, new.get(key).unwrap_or_else(|| panic!("`{key}` is lost")));
        }),
        Value::Array(items) => {
            assert_eq!(items.len(), new.as_array().unwrap().len());
            items.iter().enumerate().for_each(|(at, item)| assert_kept(item, &new[at]));
        }
        _ => assert_eq!(old, new),
    }
}

#[test]
fn its_bundles_are_read_whole() {
    let scratch = released();
    for name in ["step", "classifier", "lowered", "buckets/cpu-bucket0"] {
        let bundle = Bundle::load(&scratch.path(name)).unwrap();
        bundle.save(&scratch.path("copy")).unwrap();
        assert_kept(&scratch.manifest(name), &scratch.manifest("copy"));
        assert_eq!(scratch.list("copy"), scratch.list(name));
    }
    assert_holds(&scratch.ok("inspect lowered --hlo"), &["HloModule cluster", "dot("]);
    assert_eq!(scratch.json("report buckets")["reports"][1]["bucket"], 1);
}

#[test]
fn its_cache_is_listed_and_fetched_by_key() {
    let scratch = released();
    let listed = scratch.json("cache");
    assert_eq!([&listed["total"]["executables"], &listed["total"]["programs"]], [2, 2]);
    for bucket in 0..2 {
        let cluster = &scratch.manifest(&format!("buckets/cpu-bucket{bucket}"))["clusters"][0];
        let (key, entries) = (&cluster["cache_key"], listed["executables"].as_array().unwrap());
        assert!(entries.iter().any(|entry| entry["key"] == *key));
        let fetched = scratch.json(&format!("cache fetch {} -o got", key.as_str().unwrap()));
        let digest = hex::encode(Sha256::digest(fs::read(scratch.path("got")).unwrap()));
        assert_eq!(cluster["executable_sha256"], digest);
        assert_eq!(fetched["memory"], cluster["memory"]);
    }
}

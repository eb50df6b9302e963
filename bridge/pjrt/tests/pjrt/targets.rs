use tpubridge_diagnostic::Code;
use tpubridge_pjrt::Target;
use tpubridge_proto::v1;

#[test]
fn cloud_names_map_to_topologies() {
    for (name, topology, devices) in [
        ("v2-8", "v2:2x2", 8),
        ("v3-32", "v3:4x4", 32),
        ("v4-32", "v4:2x2x4+megacore", 16),
        ("v4:2x2x1", "v4:2x2x1", 8),
        ("v5e-1", "v5e:1x1", 1),
        ("v5e-8", "v5e:2x4", 8),
        (" V5litepod-8 ", "v5e:2x4", 8),
        ("v5p-8", "v5p:2x2x1", 4),
        ("v6e-4", "v6e:2x2", 4),
        ("tpu7x-8", "tpu7x:2x2x1", 8),
        ("v5e-256", "v5e:16x16", 256),
        ("v5e-256+wrap", "v5e:16x16+wrap", 256),
        ("v4:4x4x4+wrap+megacore", "v4:4x4x4+megacore+wrap", 64),
    ] {
        let target = Target::parse(name).unwrap();
        assert_eq!((target.to_string().as_str(), target.devices()), (topology, Some(devices)));
    }
}

#[test]
fn a_host_holds_four_chips_or_all_of_a_small_slice() {
    let names = ["cpu", "v5e-1", "v5e-8", "v5e-16", "v3-8", "v3:2x4", "v4-32", "tpu7x-8"];
    assert_eq!(names.map(|name| Target::parse(name).unwrap().hosts()), [1, 1, 1, 4, 1, 2, 4, 1]);
}

#[test]
fn every_listed_name_parses_back() {
    for target in Target::catalog() {
        let listed = v1::Target::from(&target);
        for name in listed.aliases.iter().chain([&listed.name]) {
            assert_eq!(Target::parse(name), Ok(target));
        }
    }
}

#[test]
fn bad_names_are_refused_with_the_reason() {
    for (name, reason) in [
        ("v99z:1x1", "the generations are"),
        ("v5e", "needs a size"),
        ("v5e-7", "v5e-8"),
        ("v5e:3x3", "1 or even"),
        ("v5e:0x2", "two sizes"),
        ("v4:2x2", "three sizes"),
        ("v5e:2x2+megacore", "no megacore"),
        ("v5e:8x8+wrap", "the tori are"),
        ("v4:2x4x4+wrap", "multiples of 4"),
        ("v3:16x16+wrap", "the tori are"),
        ("v5e:16x16+wrap+wrap", "two sizes"),
        ("v5e:9999999999x9999999999", "256 chips"),
    ] {
        let message = Target::parse(name).unwrap_err().message.clone();
        assert!(message.contains(name) && message.contains(reason), "{message}");
    }
}

#[test]
fn a_cluster_must_fit_the_targets_devices() {
    let target = Target::parse("v5e:2x2").unwrap();
    let sized = |num_replicas, num_cores_per_replica| v1::Cluster {
        num_replicas,
        num_cores_per_replica,
        ..Default::default()
    };
    assert_eq!(target.check_devices(&sized(2, 2)), Ok(()));
    let refusal = target.check_devices(&sized(3, 2)).unwrap_err();
    assert!(refusal.message.contains("replica") && refusal.message.contains("v5e:2x2"));
    assert!(refusal.help.contains("v5e:2x4"));

    for misplaced in [
        v1::Cluster { mesh_shape: vec![2, 4, 1, 1], ..sized(1, 1) },
        v1::Cluster { device_coordinates: vec![0, 2, 0, 0], ..sized(1, 1) },
        v1::Cluster { device_ids: vec![4], ..sized(1, 1) },
    ] {
        assert_eq!(target.check_devices(&misplaced).unwrap_err().code(), Code::TargetMismatch);
    }
}

//! What only the real TPU compiler can show.

use tpubridge_diagnostic::Code;
use tpubridge_pjrt::Target;
use tpubridge_proto::{
    v1::{self, buffer::Origin},
    xla::{HloInstructionProto, PrimitiveType},
};

use crate::{
    modules::{array, binary, cluster, instruction},
    plugins::compile_for,
};

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn every_generation_compiles_with_all_of_its_devices() {
    for name in ["v2-8", "v3-8", "v4-8", "v4:2x2x1", "v5e-8", "v5e-16", "v5p-8", "v6e-4", "tpu7x-8"]
    {
        let target = Target::parse(name).unwrap();
        let devices = target.devices().unwrap();
        let executable = compile_for(name, &binary(devices as i32, "add", &[8, 128])).unwrap();
        assert_eq!(executable.device_assignment.len(), devices, "{name}");
        assert_eq!(executable.cost.unwrap().flops, Some(1024.0), "{name}");
        let share =
            executable.memory.unwrap().capacity_bytes as f64 / target.hbm_bytes().unwrap() as f64;
        assert!((0.9..=1.0).contains(&share), "{name} offers {share} of its nominal memory");
    }
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn tpu_layouts_and_padding_agree_with_the_compilers_own_total() {
    let executable = compile_for("v5e-1", &binary(1, "add", &[100, 1000])).unwrap();
    assert_eq!(executable.argument_layouts, ["f32[100,1000]{1,0:T(8,128)}"; 2]);
    assert_eq!(executable.output_layouts, ["f32[100,1000]{1,0:T(8,128)}"]);
    let buffers = &executable.largest_buffers;
    let origins: Vec<_> = buffers.iter().filter_map(|buffer| buffer.origin).collect();
    for origin in [Origin::Argument(0), Origin::Argument(1), Origin::InstructionId(3)] {
        assert!(origins.contains(&origin), "{origins:?}");
    }
    assert_eq!((buffers[0].bytes, buffers[0].unpadded_bytes), (104 * 1024 * 4, 100 * 1000 * 4));
    assert_eq!(executable.memory.unwrap().argument_bytes, 2 * buffers[0].bytes);
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn running_out_of_hbm_says_by_how_much_and_names_the_largest_tensors() {
    // Three tensors of 8e9 bytes are 22.4 GiB, and a core has 15.75 GiB.
    let refusal = compile_for("v5e-1", &binary(1, "add", &[40_000, 50_000])).unwrap_err();
    assert_eq!(refusal.code(), Code::OutOfMemory);
    let text = refusal.to_string();
    for words in ["needs 22.4 GiB", "6.6 GiB more", "`parameter.2`", "node3", "takes 7.5 GiB"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn the_compilers_refusal_names_the_node() {
    let shape = array(PrimitiveType::S64, &[4]);
    let call = instruction(2, "custom-call", &shape, &[1]);
    let call = HloInstructionProto { custom_call_target: "unheard_of".to_owned(), ..call };
    let cluster = cluster(1, vec![instruction(1, "parameter", &shape, &[]), call]);
    let refusal = compile_for("v5e-1", &cluster).unwrap_err();
    assert_eq!(refusal.code(), Code::CompilerRefused);
    assert_eq!(refusal.node.as_ref().unwrap().name, "node2");
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn the_graphs_coordinates_become_device_ids() {
    let device_coordinates = vec![1, 3, 0, 0, 1, 0, 0, 0];
    let placed = v1::Cluster { device_coordinates, ..binary(2, "add", &[2]) };
    assert_eq!(compile_for("v5e:2x4", &placed).unwrap().device_assignment, [7, 1]);
}

#[test]
#[ignore = "needs libtpu: run .ci/libtpu"]
fn a_torus_compiles() {
    for name in ["v4-128+wrap", "v5e-128+wrap", "v6e-256+wrap", "tpu7x-128+wrap"] {
        let executable = compile_for(name, &binary(2, "add", &[8, 128])).unwrap();
        assert_eq!(executable.device_assignment, [0, 1], "{name}");
    }
}

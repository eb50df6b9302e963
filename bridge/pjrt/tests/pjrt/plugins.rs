use tpubridge_diagnostic::{Code, Result};
use tpubridge_pjrt::{Platform, PluginFile, Runtime, Target, compile};
use tpubridge_proto::{
    v1::{self, buffer::Origin},
    xla::{HloInstructionProto, PrimitiveType},
};
use tpubridge_tensor::{Dtype, Literal};

use crate::modules::{array, binary, cluster, instruction};

fn plugin(platform: Platform) -> PluginFile {
    PluginFile::fetch(platform, None, &mut |_| ()).unwrap()
}

fn compile_for(target: &str, cluster: &v1::Cluster) -> Result<v1::Executable> {
    let target = Target::parse(target).unwrap();
    compile(&plugin(target.platform()), &target, cluster, &Default::default())
}

fn cpu() -> Runtime {
    Runtime::new(&plugin(Platform::Cpu), &Target::CPU).unwrap()
}

fn floats<const N: usize>(values: [f32; N]) -> Literal {
    Literal::vector(Dtype::F32, values)
}

#[test]
fn each_replica_runs_on_its_own_data_and_devices_grow_on_demand() {
    let mut runtime = cpu();
    let single = runtime.compile(&binary(1, "add", &[2]), &Default::default()).unwrap();
    let triple = runtime.compile(&binary(3, "add", &[2]), &Default::default()).unwrap();
    let args = |x: f32| vec![floats([x, 0.0]), floats([10.0, x])];
    let sums = triple.execute(&[args(1.0), args(2.0), args(3.0)]).unwrap();
    assert_eq!(sums, [[floats([11.0, 1.0])], [floats([12.0, 2.0])], [floats([13.0, 3.0])]]);
    assert_eq!(single.execute(&[args(5.0)]).unwrap(), [[floats([15.0, 5.0])]]);
}

#[test]
fn maximum_keeps_a_nan_on_either_side() {
    let program = cpu().compile(&binary(1, "maximum", &[2]), &Default::default()).unwrap();
    let outputs = program.execute(&[vec![floats([f32::NAN, 1.0]), floats([1.0, f32::NAN])]]);
    assert!(outputs.unwrap()[0][0].to_f64s().iter().all(|value| value.is_nan()));
}

#[test]
fn an_empty_tensor_goes_in_and_out() {
    let program = cpu().compile(&binary(1, "add", &[0]), &Default::default()).unwrap();
    assert_eq!(program.execute(&[vec![floats([]), floats([])]]).unwrap(), [[floats([])]]);
}

#[test]
fn a_dynamic_result_comes_back_at_its_real_size() {
    let fixed = array(PrimitiveType::F32, &[2, 3]);
    let mut bounded = fixed.clone();
    bounded.is_dynamic_dimension[1] = true;
    let resize = instruction(3, "set-dimension-size", &bounded, &[1, 2]);
    let instructions = vec![
        instruction(1, "parameter", &fixed, &[]),
        instruction(2, "parameter", &array(PrimitiveType::S32, &[]), &[]),
        HloInstructionProto { dimensions: vec![1], ..resize },
    ];
    let program = cpu().compile(&cluster(1, instructions), &Default::default()).unwrap();
    let matrix = floats([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).reshaped(&[2, 3]).unwrap();
    let first_columns = |size: i32| {
        program.execute(&[vec![matrix.clone(), Literal::scalar(Dtype::S32, size)]]).unwrap()
    };
    assert_eq!(first_columns(2), [[floats([1.0, 2.0, 4.0, 5.0]).reshaped(&[2, 2]).unwrap()]]);
    assert_eq!(first_columns(0), [[floats([]).reshaped(&[2, 0]).unwrap()]]);
}

#[test]
fn a_serialized_cpu_executable_loads_in_another_client() {
    let cluster = binary(2, "multiply", &[1]);
    let executable = compile_for("cpu", &cluster).unwrap();
    let program = cpu().load(&cluster, &executable.content).unwrap();
    let args = [vec![floats([2.0]), floats([3.0])], vec![floats([4.0]), floats([5.0])]];
    assert_eq!(program.execute(&args).unwrap(), [[floats([6.0])], [floats([20.0])]]);
    assert_eq!(executable.memory.unwrap().argument_bytes, 8);
}

#[test]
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
fn the_graphs_coordinates_become_device_ids() {
    let device_coordinates = vec![1, 3, 0, 0, 1, 0, 0, 0];
    let placed = v1::Cluster { device_coordinates, ..binary(2, "add", &[2]) };
    assert_eq!(compile_for("v5e:2x4", &placed).unwrap().device_assignment, [7, 1]);
}

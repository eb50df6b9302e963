//! What a `jax.export` file says around its artifact.

use tpubridge_stablehlo::read::{Module, Sharding, Version, attribute, is_stablehlo};
use tpubridge_tensor::Dtype;

use crate::{assert_refused, data, file};

#[test]
fn an_export_has_its_platforms_and_open_sizes() {
    let module = Module::read(&data("open_batch/export.jax")).unwrap();
    assert_eq!(module.version, Some(Version(1, 15, 0)));
    let export = module.export.unwrap();
    assert_eq!(export.function_name, "open_batch");
    assert_eq!(export.platforms, ["cpu", "tpu"]);
    assert_eq!((export.calling_convention_version, export.devices), (10, 1));
    assert!(export.uses_global_constants);
    let values = export.inputs.iter().chain(&export.outputs);
    let types: Vec<_> = values.map(|value| (value.dtype.unwrap(), value.dims.join(","))).collect();
    let expected = [(Dtype::F32, "2*b,3"), (Dtype::S8, "4"), (Dtype::F32, ""), (Dtype::F32, "3")];
    assert_eq!(types, expected.map(|(dtype, dims)| (dtype, dims.to_owned())));
}

#[test]
fn an_export_has_its_devices_shardings_and_kept_inputs() {
    let export = Module::read(&data("sharded/export.jax")).unwrap().export.unwrap();
    let rows = attribute(br#"#sdy.sharding<mesh<["data"=2, "model"=2]>, [{"data"}, {}]>"#).unwrap();
    assert_eq!(export.devices, 4);
    assert_eq!(export.kept_inputs, [1]);
    assert_eq!(export.inputs[1].sharding, Sharding::Named(rows));
    assert_eq!(export.outputs[0].sharding, Sharding::Unspecified);
}

#[test]
fn an_export_that_is_cut_short_is_named() {
    let whole = data("sharded/export.jax").content;
    let cut = file(&whole[..whole.len() / 2]);
    assert!(is_stablehlo(&cut.content));
    assert_refused(&cut, &["`jax.export` file is cut short"]);
}

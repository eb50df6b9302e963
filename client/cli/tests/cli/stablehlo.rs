//! StableHLO as a MODEL: the choice of a platform, and open sizes.

use crate::support::Scratch;

const DOUBLING: &str = "
func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
  %y = stablehlo.add %x, %x : tensor<?xi32>
  return %y : tensor<?xi32>
}";

const FACTORING: &str = "
func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %y = stablehlo.custom_call @lapack_spotrf_ffi(%x) {api_version = 4 : i32}
    : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}";

#[test]
fn a_bundle_of_a_module_with_an_open_size_runs() {
    let scratch = Scratch::new();
    scratch.write("model.mlir", DOUBLING);
    scratch.save_npz("in.npz", &[("arg0", &[1, 2, 3])]);
    scratch.ok("compile model.mlir --inputs in.npz --target cpu -o bundle");
    scratch.ok("run bundle --inputs in.npz --outputs out.npz");
    assert_eq!(scratch.load_npz("out.npz")["result0"], (vec![3], vec![2.0, 4.0, 6.0]));
}

#[test]
fn each_target_has_the_module_lowered_for_its_own_platform() {
    let scratch = Scratch::new();
    scratch.write("model.mlir", FACTORING);
    scratch.ok("check model.mlir --target cpu");
    scratch.refused("check model.mlir", &["lapack_spotrf_ffi", "not on `tpu`"]);
    scratch.refused("check model.mlir --target cpu --target v5e:1x1", &["not on `tpu`"]);
}

#[test]
fn an_export_names_no_target_and_so_is_for_the_tpu() {
    let scratch = Scratch::new();
    scratch.write("model.mlir", FACTORING);
    scratch.refused("export model.mlir --format stablehlo -o out.mlir", &["not on `tpu`"]);
}

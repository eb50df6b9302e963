//! What the writer makes of small HLO modules. The Python tests run its files in jaxlib.

use insta::assert_snapshot;
use tpubridge_diagnostic::Result;
use tpubridge_hlo::{
    Alias, Binary, Builder, CustomCall, Dtype, HostChannel, IndexMap, Interface, Layouts, Literal,
    Shape, Tensor, Unary,
};
use tpubridge_proto::v1::StablehloOptions;
use tpubridge_stablehlo::read::{Module, Version};
use tpubridge_stablehlo::write::{Description, Document, Format};

use crate::{file, printed};

type Build = for<'b> fn(&'b Builder, Tensor<'b>) -> Vec<Tensor<'b>>;

/// The module that `build` makes of one `f32[2,3]`.
fn written(build: Build, format: Format) -> Result<Document> {
    let hlo = Builder::new();
    let x = hlo.parameter(Shape::array(Dtype::F32, &[2, 3]));
    let results = Vec::from_iter(build(&hlo, x).into_iter().map(Tensor::id));
    assert_eq!(hlo.take_error(), None);
    let description = Description {
        argument_names: vec!["x"],
        result_names: vec!["y"; results.len()],
        replicas: 1,
        cores_per_replica: 1,
    };
    let (name, params) = ("test".to_owned(), vec![x.id().into()]);
    let interface = Interface { name, params, results, ..Interface::default() };
    Document::new(&hlo.finish(&interface).unwrap(), &description, format)
}

fn read_back(build: Build, format: Format) -> Module {
    Module::read(&file(written(build, format).unwrap().to_bytes())).unwrap()
}

/// The text. The artifact must read as the same.
#[track_caller]
fn text(build: Build) -> String {
    let [text, artifact] = [Format::Text, Format::Artifact(None)].map(|own| read_back(build, own));
    assert_eq!(printed(&text), printed(&artifact));
    String::from_utf8(written(build, Format::Text).unwrap().to_bytes().into()).unwrap()
}

fn version(version: &str) -> Result<Format> {
    Format::of(&StablehloOptions { version: version.to_owned(), text: false })
}

#[test]
fn loops_and_branches_have_no_tuples_and_use_outer_values() {
    assert_snapshot!(text(|hlo, x| {
        let is_small = |y: Tensor| y.sum(&[0, 1]).lt(9).id();
        let y = hlo.while_loop(&[x], |y| hlo.tensor(is_small(y[0])), |y| vec![y[0] * x])[0];
        let branches = [y, x].map(|own| hlo.computation_of([], |_| vec![-own]));
        hlo.conditional(hlo.tensor(is_small(x)), &branches)
    }));
}

#[test]
fn an_extremum_keeps_a_nan_in_either_operand() {
    assert_snapshot!(text(|_, x| vec![
        x.binary(Binary::Maximum, 0),
        x.binary(Binary::Minimum, -x),
        x.clamp(0, 6)
    ]));
}

#[test]
fn ops_that_stablehlo_lacks_become_a_custom_call_and_a_sort() {
    assert_snapshot!(text(|_, x| x.unary(Unary::Erf).top_k(2).into()));
}

#[test]
fn a_custom_call_keeps_its_settings_layouts_aliases_and_functions() {
    assert_snapshot!(text(|hlo, x| {
        let call = CustomCall {
            api_version: CustomCall::TYPED_FFI,
            layouts: Some(Layouts { operands: vec![vec![0, 1]], results: vec![vec![0, 1]] }),
            aliases: vec![Alias { result_path: vec![], operand: 0, operand_path: vec![] }],
            ..CustomCall::new("handler", "{scale = 0.5 : f32, shift = -2 : i32, side = 76 : ui8}")
        };
        let add = hlo.reducer(Binary::Add, Dtype::F32);
        vec![hlo.custom_call_with(call, &[x], x.shape().clone(), &[add])]
    }));
}

#[test]
fn a_transfer_is_one_op() {
    assert_snapshot!(text(|hlo, x| {
        let channel = |id| HostChannel { id, attributes: [("key".into(), "k".into())].into() };
        let sent = hlo.token().send(x, channel(1), None);
        let [token, received] = sent.receive(x.shape(), channel(2), None);
        vec![token.outfeed(received, Vec::new()).infeed(x.shape().clone(), Vec::new())[1]]
    }));
}

#[test]
fn constants_keep_their_bits() {
    for dtype in [Dtype::Pred, Dtype::S4, Dtype::U64, Dtype::BF16, Dtype::F64, Dtype::C64] {
        for count in [0, 1, 3, 8, 9, 100] {
            let numbers = [1.0, 0.0, -0.0, 3.0, f64::INFINITY, 1e-40].into_iter().cycle();
            let (hlo, value) = (Builder::new(), Literal::vector(dtype, numbers.take(count)));
            let results = vec![hlo.constant(value.clone()).id()];
            let interface = Interface { results, ..Interface::default() };
            let (argument_names, result_names) = (Vec::new(), vec!["y"]);
            let description =
                Description { argument_names, result_names, replicas: 1, cores_per_replica: 1 };
            for format in [Format::Text, Format::Artifact(None)] {
                let written = Document::new(&hlo.finish(&interface).unwrap(), &description, format);
                let read = Module::read(&file(written.unwrap().to_bytes())).unwrap();
                let found = read.functions[0].body.ops[0].attributes.get("value");
                let Some(tpubridge_mlir::Attribute::Dense(_, found)) = found else { panic!() };
                assert_eq!(**found, value, "{count} of {dtype} as {format:?}");
            }
        }
    }
}

#[test]
fn a_nodes_name_stays_text() {
    const NAME: &str = "a\") \\ loc(\"é\n\u{1b}";
    for format in [Format::Text, Format::Artifact(None)] {
        let module = read_back(|hlo, x| vec![hlo.on_behalf_of(NAME, "Neg", || -x)], format);
        let location = module.functions[0].body.ops[0].location;
        assert_eq!(module.locations.names(location).next(), Some(NAME));
    }
}

#[test]
fn an_artifact_has_the_oldest_version_that_holds_it() {
    let version_of = |build: Build| read_back(build, Format::Artifact(None)).version.unwrap();
    assert_eq!(version_of(|_, x| vec![-x]), Version(0, 9, 0));
    assert_eq!(version_of(|_, x| vec![x.unary(Unary::Tan)]), Version(1, 4, 0));
    assert_eq!(
        read_back(|_, x| vec![-x], version("1.8.3").unwrap()).version,
        Some(Version(1, 8, 3))
    );
}

#[test]
fn an_older_version_gets_older_forms() {
    let build: Build = |hlo, x| {
        let by_row = IndexMap {
            operand_batch: vec![0],
            indices_batch: vec![0],
            ..IndexMap::picking([1], 1, [])
        };
        vec![x.gather(hlo.vector(Dtype::U8, [2, 0]), by_row, &[1, 1]).unary(Unary::Tan)]
    };
    assert_snapshot!(printed(&read_back(build, version("1.0.0").unwrap())));
}

#[test]
fn what_a_version_lacks_is_refused_with_the_one_that_has_it() {
    let narrow: Build = |hlo, x| {
        vec![
            hlo.on_behalf_of("cast", "Cast", || x.convert(Dtype::from_name("f8e4m3fnuz").unwrap())),
        ]
    };
    assert_snapshot!(written(narrow, version("0.9.0").unwrap()).err().unwrap(), @r"
    error[unsupported]: `f8E4M3FNUZ` needs StableHLO 0.10.0, and 0.9.0 is asked for
      note: the node `cast` has it
      help: ask for 0.10.0 or a later version
    ");
    for unknown in ["0.8.0", "1.99.0", "1.8", "newest"] {
        assert!(version(unknown).unwrap_err().to_string().contains("from 0.9.0 to"));
    }
}

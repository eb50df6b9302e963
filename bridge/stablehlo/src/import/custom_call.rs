//! Custom calls: those that stand for ops which StableHLO lacks, and those that go to the compiler.

use bytes::Bytes;
use tpubridge_diagnostic::{Result, Setting, bail, error, help};
use tpubridge_hlo::{Alias, CustomCall, Layouts, Shape, Tensor};
use tpubridge_mlir::{Attribute, Dictionary, Operation};

use super::lu;
use super::products::window;
use super::random::random_bits;
use super::step::{Results, Step};
use super::types::{array, dtype_of, shape_of};
use super::walk::Importer;
use crate::read::Function;

/// Targets that XLA expands by itself, on every platform.
const EXPANDED: [&str; 4] = ["Eigh", "ProductOfElementaryHouseholderReflectors", "Qr", "TopK"];

/// How the targets start that only one platform has.
#[rustfmt::skip]
const PREFIXES: [(&str, &[&str]); 4] = [
    ("cpu", &["lapack_", "blas_", "cpu_", "ducc_", "dynamic_ducc_", "xla_python_cpu", "xla_ffi_python_cpu"]),
    ("cuda", &["cu_", "cublas", "cudnn", "cusolver", "cusparse", "__cu", "__gpu$", "mosaic_gpu", "triton_"]),
    ("rocm", &["hip_", "hipblas", "hipsolver", "hipsparse"]),
    ("tpu", &["tpu_custom_call"]),
];

/// Whether `op` must run although nothing uses its results.
pub fn has_effect(op: &Operation) -> bool {
    match &*op.name {
        "stablehlo.custom_call" => {
            let target = op.attributes.string("call_target_name").unwrap_or_default();
            let is_ours =
                ["shape_assertion", "tf.call_tf_function", CustomCall::SHARDING].contains(&target);
            op.attributes.is_set("has_side_effect") && !is_ours && !target.starts_with("xla.sdy.")
        }
        "stablehlo.infeed" | "stablehlo.outfeed" | "stablehlo.send" | "stablehlo.recv" => true,
        _ => false,
    }
}

pub fn calls_lapack(op: &Operation) -> bool {
    op.attributes
        .string("call_target_name")
        .is_some_and(|target| target.starts_with("lapack_") || target.starts_with("blas_"))
}

/// The settings of a target, if they are a dictionary.
fn settings<'s>(step: Step<'s, '_>) -> &'s Dictionary {
    static NONE: Dictionary = Dictionary(Vec::new());
    let names = ["backend_config", "mhlo.backend_config", "mhlo.attributes", "tf.backend_config"];
    names.iter().find_map(|name| step.attributes.get(name)?.as_dictionary()).unwrap_or(&NONE)
}

impl<'m, 'b> Importer<'m, 'b> {
    pub fn custom_call(&mut self, step: Step<'_, 'b>) -> Results<'b> {
        // With open sizes, the shape of each result is a further operand.
        let count = match step.attributes.get("indices_of_shape_operands") {
            Some(_) => step.op.result_types.len(),
            None => 0,
        };
        let first = step.operands.len().saturating_sub(count);
        if let Some(Attribute::Dense(_, indices)) = step.attributes.get("indices_of_shape_operands")
        {
            let are_last = indices.to_i64s().into_iter().eq(first as i64..(first + count) as i64);
            require!(
                are_last && count <= step.operands.len(),
                "the shapes of the results must be the last operands"
            );
        }
        let (operands, shapes) = step.operands.split_at(first);
        let (step, target) = (Step { operands, ..step }, step.word("call_target_name"));
        if let Some(results) = self.sharding_call(target, step)? {
            return Ok(results);
        }
        Ok(match (target, operands) {
            ("shape_assertion", _) => self.assert_shape(step).map(|()| Vec::new())?,
            ("tf.call_tf_function", _) => self.call_back(step)?,
            ("mhlo.topk", _) => {
                let own = settings(step);
                require!(
                    own.get("largest").is_none() || own.is_set("largest"),
                    "`largest` must be true"
                );
                self.chlo(Step { name: "top_k", attributes: own, ..step })?
            }
            ("stablehlo.dynamic_top_k", &[x, k]) => x.top_k(self.integer(k, "k")?).into(),
            ("ApproxTopK" | "stablehlo.dynamic_approx_top_k", _) => {
                self.approximate_top_k(step, shapes)?
            }
            ("stablehlo.dynamic_rng_bit_generator", &[state, dims]) => {
                random_bits(step, state, &self.integers(dims, "output_shape")?)?
            }
            ("stablehlo.dynamic_reduce_window", _) => self.dynamic_reduce_window(step)?,
            // Hints to the compiler, which change no value.
            ("annotate_device_placement" | "LayoutConstraint", &[x]) => vec![x],
            ("AllocateBuffer", []) => {
                let shape = self.result_shape(step, 0, shapes)?;
                vec![self.hlo.zeros(step.dtype()?, shape.dims())]
            }
            ("LuDecomposition", &[x]) if self.call.platform != "tpu" && x.rank() >= 2 => {
                let parts = lu::decompose(x);
                if step.op.result_types.len() == 1 { vec![self.hlo.tuple(&parts)] } else { parts }
            }
            _ => match target.strip_prefix("mhlo.") {
                Some(name) => self.chlo(Step { name, ..step })?,
                None => self.pass_on(step, shapes)?,
            },
        })
    }

    fn result_shape(&self, step: Step, index: usize, shapes: &[Tensor<'b>]) -> Result<Shape> {
        let ty = step.result_type(index)?;
        match shapes.get(index) {
            Some(&dims) if ty.as_tensor().is_some() => {
                array(dtype_of(ty)?, &self.integers(dims, "a result's shape")?)
            }
            _ => shape_of(ty),
        }
    }

    /// The message has a `{0}`, `{1}`... for each operand after the condition.
    fn assert_shape(&self, step: Step<'_, 'b>) -> Result<()> {
        let ([holds], sizes) = step.leading()?;
        require!(holds.count() == 1, "{holds} is not a condition");
        if !self.call.checks_shapes
            || self.surroundings.constant(holds, "a shape assertion")?.get(0).to_bool()
        {
            return Ok(());
        }
        let mut message = step.word("error_message").to_owned();
        for (index, &size) in sizes.iter().enumerate().take(64) {
            message = message
                .replace(&format!("{{{index}}}"), &self.integer(size, "a size")?.to_string());
        }
        Err(error!(InvalidNode, "{message}").help(help![
            "give shapes that the function was exported for, with ",
            Setting::Feeds,
            " or ",
            Setting::Examples
        ]))
    }

    fn call_back(&self, step: Step<'_, 'b>) -> Results<'b> {
        let index = settings(step).count("called_index");
        let index = index.ok_or_else(|| error!(InvalidNode, "`called_index` is missing"))?;
        let tokens = usize::from(settings(step).is_set("has_token_input_output"));
        let (token, args) = step.operands.split_at(tokens.min(step.operands.len()));
        Ok([token, &self.surroundings.call_back(index, args, self.is_nested)?].concat())
    }

    fn called(&self, step: Step) -> Result<Vec<&'m Function>> {
        let names = step.attributes.list("called_computations").iter();
        names.map(|name| self.function(name.as_str().unwrap_or_default())).collect()
    }

    fn only_called(&self, step: Step) -> Result<&'m Function> {
        let &[only] = &self.called(step)?[..] else {
            bail!(InvalidNode, "the op must call one function")
        };
        Ok(only)
    }

    /// An exact answer, by sorting, meets any target of recall. The operands are some tensors, an
    /// initial value for each, and perhaps `k`.
    fn approximate_top_k(&mut self, step: Step<'_, 'b>, shapes: &[Tensor<'b>]) -> Results<'b> {
        let inputs = &step.operands[..step.operands.len() / 2];
        let axis = settings(step).count("reduction_dim").unwrap_or(usize::MAX);
        let kept = self.result_shape(step, 0, shapes)?.dims().get(axis).copied().unwrap_or(0);
        let before = self.scalar_function(self.only_called(step)?, step)?;
        Ok(self
            .hlo
            .sort(inputs, axis, before)
            .into_iter()
            .map(|sorted| sorted.slice_axis(axis, 0, kept))
            .collect())
    }

    fn dynamic_reduce_window(&mut self, step: Step<'_, 'b>) -> Results<'b> {
        let Some((values, &[sizes, strides, base, own, padding])) =
            step.operands.split_last_chunk()
        else {
            bail!(InvalidNode, "the window's five operands are missing")
        };
        let list = |operand| self.integers(operand, "the window");
        let window =
            window([list(sizes)?, list(strides)?, list(base)?, list(own)?], &list(padding)?)?;
        let (inputs, initial) = values.split_at(values.len() / 2);
        let reducer = self.scalar_function(self.only_called(step)?, step)?;
        Ok(self.hlo.reduce_window(inputs, initial, &window, reducer))
    }

    fn pass_on(&mut self, step: Step<'_, 'b>, shapes: &[Tensor<'b>]) -> Results<'b> {
        let count = step.op.result_types.len();
        let results = (0..count).map(|index| self.result_shape(step, index, shapes));
        let results = results.collect::<Result<Vec<Shape>>>()?;
        let shape = if let [only] = &results[..] { only.clone() } else { Shape::Tuple(results) };
        let call = describe(step, &shape)?;
        check_platform(&call, self.call.platform)?;
        let called =
            self.called(step)?.into_iter().map(|function| self.scalar_function(function, step));
        let called = called.collect::<Result<Vec<_>>>()?;
        let whole = self.hlo.custom_call_with(call, step.operands, shape, &called);
        if has_effect(step.op) {
            self.keep_effect(whole)?;
        }
        Ok(whole.parts(count))
    }
}

fn describe(step: Step, shape: &Shape) -> Result<CustomCall> {
    let mut api_version = step.integer("api_version").clamp(0, CustomCall::TYPED_FFI.into()) as i32;
    // Before StableHLO had dictionaries here, JAX gave them in an attribute of its own.
    let config =
        match (step.attributes.get("mhlo.backend_config"), step.attributes.get("backend_config")) {
            (Some(Attribute::Dictionary(own)), _) | (_, Some(Attribute::Dictionary(own))) => {
                api_version = CustomCall::TYPED_FFI;
                own.to_string().into()
            }
            (_, Some(Attribute::String(bytes))) => bytes.clone(),
            _ => Bytes::new(),
        };
    let alias = |own: &Dictionary| Alias {
        result_path: own.integers("output_tuple_indices"),
        operand: own.integer("operand_index").unwrap_or(-1),
        operand_path: own.integers("operand_tuple_indices"),
    };
    let aliases =
        step.attributes.list("output_operand_aliases").iter().filter_map(Attribute::as_dictionary);
    let aliases: Vec<Alias> = aliases.map(alias).collect();
    for Alias { result_path, operand, operand_path } in &aliases {
        let operand =
            step.operands.get(*operand as usize).and_then(|own| part(own.shape(), operand_path));
        require!(
            operand.is_some() && operand == part(shape, result_path),
            "an alias does not join two values of one shape"
        );
    }
    Ok(CustomCall {
        has_side_effect: step.attributes.is_set("has_side_effect"),
        api_version,
        layouts: layouts(step, shape)?,
        aliases,
        attributes: step.frontend_attributes().collect(),
        ..CustomCall::new(step.word("call_target_name"), config)
    })
}

fn part<'s>(shape: &'s Shape, path: &[i64]) -> Option<&'s Shape> {
    path.iter().try_fold(shape, |shape, &index| match shape {
        Shape::Tuple(items) => items.get(index as usize),
        _ => None,
    })
}

fn layouts(step: Step, shape: &Shape) -> Result<Option<Layouts>> {
    let (mut operands, results) = (step.rows("operand_layouts"), step.rows("result_layouts"));
    if operands.is_empty() && results.is_empty() {
        return Ok(None);
    }
    operands.truncate(step.operands.len());
    let items =
        if let Shape::Tuple(items) = shape { &items[..] } else { std::slice::from_ref(shape) };
    let suits = |(layout, shape): (&Vec<i64>, &Shape)| {
        let rank = shape.dims().len();
        !matches!(shape, Shape::Tuple(_))
            && layout.len() == rank
            && (0..rank as i64).all(|axis| layout.contains(&axis))
    };
    let shapes = step.operands.iter().map(|each| each.shape()).chain(items);
    let fits = [operands.len(), results.len()] == [step.operands.len(), items.len()]
        && operands.iter().chain(&results).zip(shapes).all(suits);
    require!(fits, "each operand and result needs a layout that orders its axes");
    Ok(Some(Layouts { operands, results }))
}

fn check_platform(call: &CustomCall, platform: &str) -> Result<()> {
    let target = call.target.as_str();
    let home = PREFIXES
        .iter()
        .find(|(_, prefixes)| prefixes.iter().any(|prefix| target.starts_with(prefix)));
    if let Some((home, _)) = home.filter(|(home, _)| *home != platform) {
        return Err(error!(TargetMismatch, "the custom call `{target}` exists only on the platform `{home}`, not on `{platform}`")
            .help(format!("export the function with `platforms=[\"{platform}\"]`, or with jax2tf's `native_serialization_platforms`")));
    }
    // A CPU or GPU plugin takes any other name for a function in its own process, which a request
    // must not be able to call.
    if platform != "tpu" && call.api_version != CustomCall::TYPED_FFI && !EXPANDED.contains(&target)
    {
        return Err(error!(
            Unsupported,
            "the custom call target `{target}` is not one of XLA's own"
        )
        .note(format!("on `{platform}`, another target must be a handler of the typed FFI"))
        .help("export the function with a newer JAX, or for the platform `tpu`"));
    }
    Ok(())
}

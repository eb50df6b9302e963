//! Matrix products, convolutions, transforms and solvers.

use tpubridge_diagnostic::{Result, bail, ensure, error};
use tpubridge_hlo::{
    Binary, Convolution, ConvolutionAxes, DotAxes, Dtype, Fourier, Precision, Tensor, Transpose,
    Triangular, WindowDim,
};
use tpubridge_mlir::{Attribute, Type};

use super::step::Step;
use super::walk::Importer;

impl<'b> Importer<'_, 'b> {
    pub fn product(&mut self, step: Step<'_, 'b>) -> Result<Option<Tensor<'b>>> {
        Ok(Some(match (step.name, step.operands) {
            ("dot", &[a, b]) => {
                let contracted = [vec![a.rank().saturating_sub(1)], vec![0]];
                dot(step, a, b, DotAxes { contracted, ..DotAxes::default() })?
            }
            ("dot_general", &[a, b]) => dot(step, a, b, dot_axes(step))?,
            ("einsum", &[a, b]) => einsum(step, step.word("einsum_config"), a, b)?,
            ("unary_einsum", &[x]) => {
                einsum(step, &format!(",{}", step.word("einsum_config")), x.scalar_like(1), x)?
            }
            // XLA takes no empty window and no empty signal.
            ("convolution" | "fft", [.., last]) if last.count() == 0 && step.dims(0).is_ok() => {
                self.hlo.zeros(step.dtype()?, &step.dims(0)?)
            }
            ("convolution", &[x, kernel]) => {
                convolve(step, x, kernel, &step.rows("padding").concat())?
            }
            ("dynamic_conv", &[x, kernel, padding]) => {
                convolve(step, x, kernel, &self.integers(padding, "padding")?)?
            }
            ("fft", &[x]) => x.fft(
                step.case("fft_type", Fourier::ALL, Fourier::name)?,
                &step.integers("fft_length"),
            ),
            ("cholesky", &[x]) => cholesky(x, step.attributes.is_set("lower")),
            ("triangular_solve", &[a, b]) => {
                let [left_side, lower, unit_diagonal] = ["left_side", "lower", "unit_diagonal"]
                    .map(|name| step.attributes.is_set(name));
                let transpose = step.case("transpose_a", Transpose::ALL, Transpose::name)?;
                a.solve(b, Triangular { left_side, lower, unit_diagonal, transpose })
            }
            _ => return Ok(None),
        }))
    }

    /// A product in which each run of the ragged axis is a group of its own. The left factor gets
    /// a last axis of groups, and is zero outside each group's run.
    pub fn ragged_dot(&self, step: Step<'_, 'b>) -> Result<Tensor<'b>> {
        let ([a, b, sizes], mut axes) = (step.exactly()?, dot_axes(step));
        let &[ragged] = &step.axes("lhs_ragged_dimensions")[..] else {
            bail!(InvalidNode, "one axis must be ragged")
        };
        if axes.batch[0].contains(&ragged) {
            return dot(step, a, b, axes);
        }
        let mut along = if sizes.rank() == 1 { Vec::new() } else { axes.batch[0].clone() };
        along.push(a.rank());
        ensure!(
            sizes.rank() == along.len(),
            Unsupported,
            "`group_sizes` may vary only along the batch, but is {sizes}"
        );
        let (sizes, last) = (sizes.convert(Dtype::S32), sizes.rank() - 1);
        let dims = [a.dims(), &[sizes.dim(last)]].concat();
        let ends = sizes.cumulative(Binary::Add, last);
        let [starts, ends] = [ends - sizes, ends].map(|each| each.broadcast_in(&dims, &along));
        let position = self.hlo.iota(Dtype::S32, &dims, ragged);
        let grouped =
            (position.ge(starts) & position.lt(ends)).select(a.broadcast_in(&dims, &a.axes()), 0);
        if axes.contracted[0].contains(&ragged) {
            let groups = a.rank().saturating_sub(axes.contracted[0].len());
            return Ok(dot(step, grouped, b, axes)?.move_axis(groups, 0));
        }
        axes.contracted[0].push(a.rank());
        axes.contracted[1].extend(step.axes("rhs_group_dimensions"));
        dot(step, grouped, b, axes)
    }
}

/// The other triangle of the result is not specified. It keeps the operand's, as it does in JAX on
/// a CPU, which is what people compare with.
fn cholesky(x: Tensor, lower: bool) -> Tensor {
    let (rows, columns) = (x.rank().saturating_sub(2), x.rank().saturating_sub(1));
    if !lower {
        return cholesky(x.move_axis(rows, columns), true).move_axis(rows, columns);
    }
    let factor = x.cholesky();
    let [row, column] = [rows, columns].map(|axis| x.builder().iota(Dtype::S32, x.dims(), axis));
    row.ge(column).select(factor, x)
}

fn dot_axes(step: Step) -> DotAxes {
    DotAxes {
        batch: [step.axes("lhs_batching_dimensions"), step.axes("rhs_batching_dimensions")],
        contracted: [
            step.axes("lhs_contracting_dimensions"),
            step.axes("rhs_contracting_dimensions"),
        ],
    }
}

/// The finer of the two operands' precisions.
fn precision(step: Step) -> Precision {
    let is_asked = |each: &&Precision| {
        step.attributes.list("precision_config").iter().any(|own| own.as_str() == Some(each.name()))
    };
    Precision::ALL.iter().rfind(is_asked).copied().unwrap_or(Precision::Default)
}

/// Factors of two types, in one that holds both.
fn in_one_type<'b>(a: Tensor<'b>, b: Tensor<'b>, result: Dtype) -> [Tensor<'b>; 2] {
    let widest = [a.dtype(), b.dtype(), result]
        .into_iter()
        .max_by_key(|dtype| (dtype.is_complex(), dtype.is_float(), dtype.bits()));
    let common = widest.unwrap_or(result).widened();
    if a.dtype() == b.dtype() { [a, b] } else { [a.convert(common), b.convert(common)] }
}

fn dot<'b>(step: Step, mut a: Tensor<'b>, mut b: Tensor<'b>, axes: DotAxes) -> Result<Tensor<'b>> {
    let (result, mut precision) = (step.dtype()?, precision(step));
    let mut sum = result;
    // An algorithm names the types to round to, and the passes that make up a finer product.
    if let Some(passes) = step.attributes.integer("num_primitive_operations") {
        let named = |name| match step.attributes.get(name) {
            Some(&Attribute::Type(Type::Number(dtype))) => Ok(Some(dtype)),
            Some(Attribute::Type(Type::Named(name, _))) if &**name == "tf32" => Ok(None),
            _ => Err(error!(Unsupported, "the algorithm's `{name}` is no type of XLA's")),
        };
        let (left, right) = (named("lhs_precision_type")?, named("rhs_precision_type")?);
        sum = named("accumulation_type")?.unwrap_or(Dtype::F32);
        let [left_type, right_type] =
            [left, right].map(|own| own.filter(|_| passes == 1).unwrap_or(Dtype::F32));
        (a, b) = (a.convert(left_type), b.convert(right_type));
        precision = match (passes, left) {
            (1, Some(dtype)) if dtype.bits() < 16 || dtype == Dtype::BF16 => Precision::Default,
            (1, None) | (3, Some(Dtype::BF16)) => Precision::High,
            _ => Precision::Highest,
        };
    }
    let [a, b] = in_one_type(a, b, sum);
    Ok(a.dot_general(b, axes, sum, precision).convert(result))
}

/// For an equation such as `ab,bc->ac`.
fn einsum<'b>(step: Step, equation: &str, a: Tensor<'b>, b: Tensor<'b>) -> Result<Tensor<'b>> {
    let terms = equation
        .split_once("->")
        .and_then(|(inputs, output)| Some((inputs.split_once(',')?, output)));
    let is_plain = |term: &str| {
        term.char_indices()
            .all(|(at, label)| label.is_ascii_alphabetic() && !term[..at].contains(label))
    };
    let fits = |&((left, right), output): &((&str, &str), &str)| {
        [left.len(), right.len()] == [a.rank(), b.rank()]
            && [left, right, output].into_iter().all(is_plain)
    };
    let Some(((left, right), output)) = terms.filter(fits) else {
        bail!(
            Unsupported,
            "`{equation}` must give each axis one letter of its own, and name the result"
        )
    };
    let shared = |kept: bool| -> Vec<char> {
        left.chars()
            .filter(|&label| right.contains(label) && output.contains(label) == kept)
            .collect()
    };
    let axes = |labels: &[char]| {
        [left, right].map(|term| labels.iter().filter_map(|&label| term.find(label)).collect())
    };
    let (batch, contracted) = (shared(true), shared(false));
    let product = dot(step, a, b, DotAxes { batch: axes(&batch), contracted: axes(&contracted) })?;
    let free = left
        .chars()
        .chain(right.chars())
        .filter(|&label| left.contains(label) != right.contains(label));
    let mut labels: String = batch.into_iter().chain(free).collect();
    let summed: Vec<usize> =
        labels.match_indices(|label| !output.contains(label)).map(|(axis, _)| axis).collect();
    labels.retain(|label| output.contains(label));
    Ok(product
        .sum(&summed)
        .transpose(&output.chars().filter_map(|label| labels.find(label)).collect::<Vec<_>>()))
}

fn convolve<'b>(
    step: Step,
    x: Tensor<'b>,
    kernel: Tensor<'b>,
    padding: &[i64],
) -> Result<Tensor<'b>> {
    let axes = |[outer, inner, spatial]: [&str; 3]| ConvolutionAxes {
        outer: step.axis(outer),
        inner: step.axis(inner),
        spatial: step.axes(spatial),
    };
    let own = axes([
        "kernel_output_feature_dimension",
        "kernel_input_feature_dimension",
        "kernel_spatial_dimensions",
    ]);
    let lists = [
        kernel.sizes(&own.spatial),
        step.integers("window_strides"),
        step.integers("lhs_dilation"),
        step.integers("rhs_dilation"),
    ];
    let mut window = window(lists, padding)?;
    for (dim, flag) in window.iter_mut().zip(step.attributes.list("window_reversal")) {
        dim.reversed = *flag == Attribute::Bool(true);
    }
    let how = Convolution {
        input: axes([
            "input_batch_dimension",
            "input_feature_dimension",
            "input_spatial_dimensions",
        ]),
        kernel: own,
        output: axes([
            "output_batch_dimension",
            "output_feature_dimension",
            "output_spatial_dimensions",
        ]),
        window,
        feature_groups: step.integer("feature_group_count"),
        batch_groups: step.integer("batch_group_count"),
        precision: precision(step),
    };
    let [x, kernel] = in_one_type(x, kernel, step.dtype()?);
    Ok(x.convolve(kernel, how, step.dtype()?))
}

/// From its sizes, strides, and the dilations of its input and of itself. An empty list stands for
/// the default.
pub fn window(lists: [Vec<i64>; 4], padding: &[i64]) -> Result<Vec<WindowDim>> {
    let rank = lists[0].len();
    let fits = lists.iter().all(|list| [0, rank].contains(&list.len()))
        && [0, 2 * rank].contains(&padding.len());
    require!(fits, "the window's lists {lists:?} and its padding {padding:?} differ in length");
    let along = |axis: usize| {
        let [size, stride, base_dilation, window_dilation] =
            lists.each_ref().map(|list| list.get(axis).copied().unwrap_or(1));
        let [low, high] = [0, 1].map(|side| padding.get(2 * axis + side).copied().unwrap_or(0));
        WindowDim { size, stride, low, high, window_dilation, base_dilation, reversed: false }
    };
    Ok((0..rank).map(along).collect())
}

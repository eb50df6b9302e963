//! The fused optimizer updates. Each rule maps a weight and its slots to their next values.

use tpubridge_graph::signature;

use super::variables::content;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    add(ops, "ResourceApplyGradientDescent", gradient_descent);
    add(ops, "ResourceApplyProximalGradientDescent", |op, step| {
        proximal(op, step, op.scalar("alpha")?)
    });
    add(ops, "ResourceApplyMomentum", momentum);
    add(ops, "ResourceApplyKerasMomentum", keras_momentum);
    add(ops, "ResourceApplyAdagrad", adagrad);
    add(ops, "ResourceApplyAdagradV2", adagrad);
    add(ops, "ResourceApplyProximalAdagrad", proximal_adagrad);
    add(ops, "ResourceApplyAdagradDA", dual_averaging);
    add(ops, "ResourceApplyAdadelta", adadelta);
    add(ops, "ResourceApplyAdam", adam);
    add(ops, "ResourceApplyAdamWithAmsgrad", amsgrad);
    add(ops, "ResourceApplyAdaMax", adamax);
    add(ops, "ResourceApplyRMSProp", rms_prop);
    add(ops, "ResourceApplyCenteredRMSProp", centered_rms_prop);
    add(ops, "ResourceApplyFtrl", ftrl);
    add(ops, "ResourceApplyFtrlV2", ftrl);
    add(ops, "ResourceApplyAddSign", sign_agreement);
    add(ops, "ResourceApplyPowerSign", sign_agreement);
}

/// The weight and then its slots, as the op's first `N` inputs list them.
type State<'a, const N: usize> = [Tensor<'a>; N];
type Next<'a, const N: usize> = Result<State<'a, N>>;
/// The state, and the weight's gradient.
type Step<'a, const N: usize> = (State<'a, N>, Tensor<'a>);
type Rule<const N: usize> = for<'a> fn(&Op<'a>, Step<'a, N>) -> Next<'a, N>;

/// Adds the op `name`, and its `ResourceSparseApply` twin if TensorFlow has one.
fn add<const N: usize>(ops: &mut Registry, name: &'static str, rule: Rule<N>) {
    ops.add(name, move |op| apply(op, rule));
    let twin = name.replace("Apply", "SparseApply");
    if let Some(twin) = signature::name(&twin) {
        ops.add(twin, move |op| apply(op, rule))
            .limits("rows are updated one at a time; an index out of range is skipped");
    }
}

fn apply<const N: usize>(op: &Op, rule: Rule<N>) -> Lowered {
    let gradient = op.input(if op.has_input("delta") { "delta" } else { "grad" })?;
    let mut state = [gradient; N];
    for (value, handle) in state.iter_mut().zip(op.values) {
        *value = content(op, handle)?;
    }
    for slot in state {
        require!(
            slot.dims() == state[0].dims() && slot.dtype() == gradient.dtype(),
            "a variable is {slot}, which does not suit the weight {} and its gradient {gradient}",
            state[0]
        );
    }
    let next = if op.has_input("indices") {
        by_rows(op, rule, (state, gradient))?
    } else {
        let weight = state[0];
        let fits = gradient.dims() == weight.dims();
        require!(fits, "the variable is {weight}, but its gradient is {gradient}");
        rule(op, (state, gradient))?.to_vec()
    };
    for ((handle, old), new) in op.values.iter().zip(state).zip(next) {
        if let (&Value::Handle(cell), true) = (handle, old.id() != new.id()) {
            op.executor.store(cell, new.into());
        }
    }
    Ok(().into())
}

/// A row that is named twice takes two steps, so the rows can't be updated together.
fn by_rows<'a, const N: usize>(
    op: &Op<'a>,
    rule: Rule<N>,
    (state, gradient): Step<'a, N>,
) -> Result<Vec<Tensor<'a>>> {
    let (indices, weight) = (op.ranked("indices", 1)?, state[0]);
    require!(
        weight.rank() > 0 && gradient.dims() == [indices.dims(), &weight.dims()[1..]].concat(),
        "the gradient {gradient} must hold a row of {weight} for each of {indices}"
    );
    if gradient.count() == 0 || weight.count() == 0 {
        return Ok(state.to_vec());
    }
    let mut outcome = Ok(());
    let next = op.hlo().repeat(indices.count(), &state, |trip, whole| {
        let index = indices.dynamic_slice_axis(0, trip, 1).reshape(&[]);
        let old = std::array::from_fn(|slot| whole[slot].dynamic_slice_axis(0, index, 1));
        let new =
            rule(op, (old, gradient.dynamic_slice_axis(0, trip, 1))).unwrap_or_else(|fault| {
                outcome = Err(fault);
                old
            });
        let inside = index.ge(0) & index.lt(weight.dim(0));
        let put = |slot: usize| {
            whole[slot].dynamic_update_axis(inside.select(new[slot], old[slot]), 0, index)
        };
        (0..N).map(put).collect()
    });
    outcome.map(|()| next)
}

/// An exponential moving average, after one more `value`.
fn averaged<'a>(average: Tensor<'a>, value: Tensor<'a>, decay: Tensor<'a>) -> Tensor<'a> {
    average + (value - average) * (1.0 - decay)
}

/// `x` moved towards zero by `amount`, which counts only if it is positive.
fn shrunk<'a>(x: Tensor<'a>, amount: Tensor<'a>) -> Tensor<'a> {
    x.sign() * (x.abs() - amount.max(0)).max(0)
}

/// A step of size `rate`, then the proximal operator of the L1 and L2 penalties.
fn proximal<'a>(op: &Op<'a>, ([weight], gradient): Step<'a, 1>, rate: Tensor<'a>) -> Next<'a, 1> {
    let sparse = shrunk(weight - gradient * rate, rate * op.scalar("l1")?);
    Ok([sparse / (1.0 + op.scalar("l2")? * rate)])
}

fn gradient_descent<'a>(op: &Op<'a>, ([weight], gradient): Step<'a, 1>) -> Next<'a, 1> {
    Ok([weight - gradient * op.scalar("alpha")?])
}

fn momentum<'a>(op: &Op<'a>, ([weight, velocity], gradient): Step<'a, 2>) -> Next<'a, 2> {
    let momentum = op.scalar("momentum")?;
    let velocity = velocity * momentum + gradient;
    let step = if op.attr("use_nesterov")? { velocity * momentum + gradient } else { velocity };
    Ok([weight - step * op.scalar("lr")?, velocity])
}

fn keras_momentum<'a>(op: &Op<'a>, ([weight, velocity], gradient): Step<'a, 2>) -> Next<'a, 2> {
    let (momentum, descent) = (op.scalar("momentum")?, gradient * op.scalar("lr")?);
    let velocity = velocity * momentum - descent;
    let step = if op.attr("use_nesterov")? { velocity * momentum - descent } else { velocity };
    Ok([weight + step, velocity])
}

fn adagrad<'a>(op: &Op<'a>, ([weight, squares], gradient): Step<'a, 2>) -> Next<'a, 2> {
    let squares = if op.attr("update_slots")? { squares + gradient.square() } else { squares };
    let descent = gradient * op.scalar("lr")?;
    let step = match op.has_input("epsilon") {
        true => descent / (squares.sqrt() + op.scalar("epsilon")?),
        false => descent * squares.rsqrt(),
    };
    Ok([weight - step, squares])
}

fn proximal_adagrad<'a>(op: &Op<'a>, ([weight, squares], gradient): Step<'a, 2>) -> Next<'a, 2> {
    let squares = squares + gradient.square();
    let [weight] = proximal(op, ([weight], gradient), op.scalar("lr")? * squares.rsqrt())?;
    Ok([weight, squares])
}

fn dual_averaging<'a>(op: &Op<'a>, ([_, sum, squares], gradient): Step<'a, 3>) -> Next<'a, 3> {
    let (rate, steps) = (op.scalar("lr")?, op.scalar("global_step")?.convert(gradient.dtype()));
    let (sum, squares) = (sum + gradient, squares + gradient.square());
    let scale = op.scalar("l2")? * (steps * rate) + squares.sqrt();
    Ok([-rate * shrunk(sum, steps * op.scalar("l1")?) / scale, sum, squares])
}

fn adadelta<'a>(op: &Op<'a>, ([weight, squares, steps], gradient): Step<'a, 3>) -> Next<'a, 3> {
    let (decay, epsilon) = (op.scalar("rho")?, op.scalar("epsilon")?);
    let squares = squares * decay + gradient.square() * (1.0 - decay);
    let step = (steps + epsilon).sqrt() * (squares + epsilon).rsqrt() * gradient;
    Ok([weight - step * op.scalar("lr")?, squares, steps * decay + step.square() * (1.0 - decay)])
}

fn adam_step<'a>(op: &Op<'a>, mean: Tensor<'a>, variance: Tensor<'a>) -> Result<Tensor<'a>> {
    let unbiased = op.scalar("lr")? * (1.0 - op.scalar("beta2_power")?).sqrt()
        / (1.0 - op.scalar("beta1_power")?);
    Ok(mean * unbiased / (variance.sqrt() + op.scalar("epsilon")?))
}

fn adam<'a>(op: &Op<'a>, ([weight, m, v], gradient): Step<'a, 3>) -> Next<'a, 3> {
    let beta1 = op.scalar("beta1")?;
    let (m, v) =
        (averaged(m, gradient, beta1), averaged(v, gradient.square(), op.scalar("beta2")?));
    let mean = if op.attr("use_nesterov")? { gradient * (1.0 - beta1) + beta1 * m } else { m };
    Ok([weight - adam_step(op, mean, v)?, m, v])
}

fn amsgrad<'a>(op: &Op<'a>, ([weight, m, v, peak], gradient): Step<'a, 4>) -> Next<'a, 4> {
    let m = averaged(m, gradient, op.scalar("beta1")?);
    let v = averaged(v, gradient.square(), op.scalar("beta2")?);
    let peak = peak.max(v);
    Ok([weight - adam_step(op, m, peak)?, m, v, peak])
}

fn adamax<'a>(op: &Op<'a>, ([weight, m, peak], gradient): Step<'a, 3>) -> Next<'a, 3> {
    let m = averaged(m, gradient, op.scalar("beta1")?);
    let peak = (op.scalar("beta2")? * peak).max(gradient.abs());
    let rate = op.scalar("lr")? / (1.0 - op.scalar("beta1_power")?);
    Ok([weight - rate * (m / (peak + op.scalar("epsilon")?)), m, peak])
}

fn rms_velocity<'a>(
    op: &Op<'a>,
    velocity: Tensor<'a>,
    gradient: Tensor<'a>,
    variance: Tensor<'a>,
) -> Result<Tensor<'a>> {
    let scale = (variance + op.scalar("epsilon")?).rsqrt();
    Ok(velocity * op.scalar("momentum")? + gradient * op.scalar("lr")? * scale)
}

fn rms_prop<'a>(op: &Op<'a>, ([weight, squares, velocity], gradient): Step<'a, 3>) -> Next<'a, 3> {
    let squares = averaged(squares, gradient.square(), op.scalar("rho")?);
    let velocity = rms_velocity(op, velocity, gradient, squares)?;
    Ok([weight - velocity, squares, velocity])
}

fn centered_rms_prop<'a>(
    op: &Op<'a>,
    ([weight, mean, squares, velocity], gradient): Step<'a, 4>,
) -> Next<'a, 4> {
    let decay = op.scalar("rho")?;
    let (mean, squares) =
        (averaged(mean, gradient, decay), averaged(squares, gradient.square(), decay));
    let velocity = rms_velocity(op, velocity, gradient, squares - mean.square())?;
    Ok([weight - velocity, mean, squares, velocity])
}

fn ftrl<'a>(op: &Op<'a>, ([weight, squares, linear], gradient): Step<'a, 3>) -> Next<'a, 3> {
    let (rate, l1, l2) = (op.scalar("lr")?, op.scalar("l1")?, op.scalar("l2")?);
    let pull = match op.has_input("l2_shrinkage") {
        true => gradient + 2.0 * op.scalar("l2_shrinkage")? * weight,
        false => gradient,
    };
    let (next_squares, power) = (squares + gradient.square(), -op.scalar("lr_power")?);
    let is_root = power.constant().is_some_and(|power| power.get(0).to_f64() == 0.5);
    let [old, new] = [squares, next_squares].map(|x| if is_root { x.sqrt() } else { x.pow(power) });
    let (linear, l1, quadratic) = match op.attr("multiply_linear_by_lr")? {
        true => (linear + (pull * rate - (new - old) * weight), l1 * rate, new + 2.0 * l2 * rate),
        false => (linear + (pull - (new - old) / rate * weight), l1, new / rate + 2.0 * l2),
    };
    let weight = linear.abs().gt(l1).select((l1 * linear.sign() - linear) / quadratic, 0);
    Ok([weight, next_squares, linear])
}

/// AddSign and PowerSign: a longer step where the gradient has the sign of its average.
fn sign_agreement<'a>(op: &Op<'a>, ([weight, m], gradient): Step<'a, 2>) -> Next<'a, 2> {
    let beta = op.scalar("beta")?;
    let m = m * beta + gradient * (1.0 - beta);
    let agreement = op.scalar("sign_decay")? * (gradient.sign() * m.sign());
    let scale = match op.has_input("logbase") {
        true => (op.scalar("logbase")? * agreement).exp(),
        false => op.scalar("alpha")? + agreement,
    };
    Ok([weight - op.scalar("lr")? * scale * gradient, m])
}

//! Random programs on integers that are known, hidden, or known to lie in a range.

use tpubridge_hlo::{
    Binary, Direction, Dtype, Element, IndexMap, Padding, Shape, Tensor, Unary, WindowDim,
};

use super::Trial;

const INTEGERS: [Dtype; 7] =
    [Dtype::S32, Dtype::S32, Dtype::S64, Dtype::S8, Dtype::U8, Dtype::U32, Dtype::U64];
const FOLDS: [Binary; 4] = [Binary::Add, Binary::Multiply, Binary::Maximum, Binary::Minimum];
/// The shape of every value of a chain.
const DIMS: [i64; 2] = [3, 4];

fn input<'b>(trial: &mut Trial<'b>, dtype: Dtype, dims: &[i64]) -> Tensor<'b> {
    let low = trial.number(if dtype.is_signed() { -6 } else { 0 }, 4);
    let high = low + trial.number(0, 7);
    match trial.number(0, 7) {
        0 => trial.hidden(dtype, dims),
        1..=3 => trial.hidden(dtype, dims).clamp(low, high),
        4 => trial.known(dtype, dims).clamp(low, high).known_within(low - 1, high + 1),
        _ => trial.known(dtype, dims),
    }
}

/// One instruction with a result of the operands' type and shape.
fn arithmetic<'b>(trial: &mut Trial<'b>, x: Tensor<'b>, y: Tensor<'b>) -> Tensor<'b> {
    use Binary::*;
    let dtype = x.dtype();
    let unary: Vec<Unary> = Unary::ALL.iter().copied().filter(|op| op.accepts(dtype)).collect();
    let (direction, other) = (trial.pick(Direction::ALL), trial.pick(&INTEGERS));
    let is = x.compare(direction, y);
    match trial.number(0, 9) {
        0 => x.unary(trial.pick(&unary)),
        1 => is.select(x, y + 1),
        2 => is.binary(trial.pick(&[And, Or, Xor]), !y.lt(3)).convert(dtype),
        3 => x.convert(other).convert(dtype),
        4 => x.binary(
            trial.pick(&[And, Or, Xor, ShiftLeft, ShiftRightLogical, ShiftRightArithmetic]),
            y,
        ),
        _ => {
            x.binary(trial.pick(&[Add, Subtract, Multiply, Divide, Remainder, Maximum, Minimum]), y)
        }
    }
}

/// An instruction that moves or folds elements.
fn structural<'b>(
    trial: &mut Trial<'b>,
    x: Tensor<'b>,
    y: Tensor<'b>,
) -> (&'static str, Tensor<'b>) {
    let (hlo, dtype, axis, fold) =
        (trial.hlo, x.dtype(), trial.number(0, 1) as usize, trial.pick(&FOLDS));
    let indices = trial.known(Dtype::S32, &[3, 2]) % 5;
    let starts = [indices.at(0, 0).at(0, 0), input(trial, Dtype::S32, &[])];
    match trial.number(0, 13) {
        0 => ("transpose", x.reshape(&[2, 3, 2]).transpose(&[2, 0, 1]).reverse(&[axis])),
        1 => ("slice", x.slice(&[[trial.number(0, 2), 3, 2], [1, 4, trial.number(1, 3)]])),
        2 => {
            let mut amounts = || Padding {
                low: trial.number(-1, 2),
                high: trial.number(-1, 2),
                interior: trial.number(0, 1),
            };
            ("pad", x.pad(y.at(0, 0).at(0, 0), &[amounts(), amounts()]))
        }
        3 => (
            "concatenate",
            hlo.concat(&[x.slice_axis(axis, 1, 2), hlo.iota(dtype, &DIMS, axis), y], axis),
        ),
        4 => ("broadcast", x.at(axis, 1).broadcast_in(&[2, DIMS[1 - axis], 2], &[1])),
        5 => ("dynamic-slice", x.dynamic_slice(&starts, &[2, 2])),
        6 => ("dynamic-update-slice", x.dynamic_update_slice(y.resize(&[2, 2]), &starts)),
        7 => ("reduce", x.reduce(fold, &[0, 1][..=axis])),
        8 => {
            let mut along = || WindowDim {
                stride: trial.number(1, 2),
                low: trial.number(0, 2),
                high: trial.number(0, 1),
                window_dilation: trial.number(1, 2),
                base_dilation: trial.number(1, 2),
                ..WindowDim::of_size(2)
            };
            ("reduce-window", x.reduce_window(fold, &[along(), along()]))
        }
        9 => ("dot", x.dot(y, [&[0][..axis], &[0][..axis]], [&[1], &[1]])),
        10 => {
            let less = hlo.computation(&[dtype; 4], |pair| vec![pair[0].lt(pair[1])]);
            ("sort", hlo.sort(&[trial.known(dtype, &DIMS), x], axis, less)[1])
        }
        11 => {
            let map = IndexMap {
                window_axes: vec![axis],
                collapsed: vec![0],
                indexed: vec![1, 0],
                vector_axis: 1,
                ..Default::default()
            };
            ("gather", x.gather(indices, map, &[1, 2]))
        }
        12 => ("topk", trial.known(dtype, &DIMS).top_k(trial.number(1, 4))[axis].convert(dtype)),
        _ => {
            let map = IndexMap {
                window_axes: vec![1],
                collapsed: vec![0],
                indexed: vec![0, 1],
                vector_axis: 1,
                ..Default::default()
            };
            ("scatter", x.scatter(indices, y.resize(&[3, 2]), map, hlo.reducer(fold, dtype)))
        }
    }
}

pub fn chain(trial: &mut Trial) {
    let dtype = trial.pick(&INTEGERS);
    let mut pool: Vec<Tensor> = (0..6).map(|_| input(trial, dtype, &DIMS)).collect();
    for step in 0..24 {
        let (x, y) = (trial.pick(&pool), trial.pick(&pool));
        let (name, result) = if step % 2 == 0 {
            ("arithmetic", arithmetic(trial, x, y))
        } else {
            structural(trial, x, y)
        };
        trial.claim(format!("step {step}, {name}"), result);
        pool.push(result.flatten().resize(&[12]).reshape(&DIMS));
    }
}

/// A branch, and a loop whose count may be hidden. The loop also records the least and greatest
/// state that its body sees, to check what is claimed of the state during it.
pub fn control_flow(trial: &mut Trial) {
    let (hlo, dtype) = (trial.hlo, trial.pick(&INTEGERS));
    let [start, outer] = [(); 2].map(|()| input(trial, dtype, &[2]));
    let branches: Vec<_> = (0..trial.number(2, 3))
        .map(|_| {
            let region = hlo.new_region();
            hlo.within(region, || hlo.close(region, &[], &[arithmetic(trial, start, outer)]))
        })
        .collect();
    let position = input(trial, Dtype::S32, &[]);
    let selector = if branches.len() == 2 { position.gt(0) } else { position };
    trial.claim("conditional", hlo.conditional(selector, &branches)[0]);

    let (limit, stride) = (input(trial, Dtype::S32, &[]).min(9), trial.number(1, 3));
    let (stop, stops_early) = (trial.hidden(dtype, &[]), trial.number(0, 2) == 0);
    let initial = [hlo.scalar(Dtype::S32, trial.number(-2, 1)), start, start, start];
    let [condition, body] = [true, false].map(|is_condition| {
        let region = hlo.new_region();
        hlo.within(region, || {
            let state = initial.map(|like| hlo.parameter(Shape::array(like.dtype(), like.dims())));
            let [count, value, least, most] = state;
            let results = match is_condition {
                true if stops_early => vec![count.lt(limit) & value.at(0, 0).ne(stop)],
                true => vec![count.lt(limit)],
                false => {
                    let operand = trial.pick(&[outer, count.convert(dtype).broadcast_to(&[2])]);
                    let next = arithmetic(trial, value, operand);
                    let again = |_, inner: &[_]| vec![inner[0] + 1];
                    let next = hlo.repeat(trial.number(0, 2), &[next], again)[0];
                    vec![count + stride, next, least.min(value), most.max(value)]
                }
            };
            hlo.close(region, &state, &results)
        })
    });
    let ranges = hlo.loop_ranges(&initial, condition, body, 1 << 12);
    let after = hlo.while_of(&initial, condition, body);
    trial.claim("the loop's counter", after[0]);
    trial.claim("the loop's value", after[1]);
    let Some(Some(value)) = ranges.and_then(|ranges| ranges.into_iter().nth(1)) else { return };
    trial.claims.push(("after the loop".to_owned(), after[1], value.after));
    match value.during {
        Some(during) => {
            for seen in [after[2], after[3]] {
                trial.claims.push(("during the loop".to_owned(), seen, during.clone()));
            }
        }
        None => {
            let never = vec![Element::Exact(true.into())];
            trial.claims.push(("a loop with no trips".to_owned(), after[0].eq(initial[0]), never));
        }
    }
}

//! Non-maximum suppression. Each trip of a loop picks the best box that is left and suppresses
//! those that overlap it, so memory grows with the number of boxes and not with its square.

use crate::ops::math::arg_extreme;
use crate::ops::nn::wide;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    for name in
        ["NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4"]
    {
        ops.add(name, suppress).takes_any_value();
    }
    ops.add("NonMaxSuppressionV5", suppress)
        .takes_any_value()
        .limits("soft suppression may order boxes with negative scores differently");
}

/// The score of a box that can't be picked.
const OUT: f64 = f64::NEG_INFINITY;

/// The boxes, and their scores. The number of boxes may be known only at run time.
fn candidates<'a>(op: &Op<'a>) -> Result<(Tensor<'a>, Tensor<'a>)> {
    let parts = |name: &str| -> Result<_> {
        let value = op.value(name)?;
        value.parts(op.hlo()).ok_or_else(|| {
            error!(Unsupported, "`{name}` must be a tensor, but it is {}", value.describe(op.hlo()))
        })
    };
    let ((boxes, box_sizes), (scores, score_sizes)) = (parts("boxes")?, parts("scores")?);
    let fits = matches!((&box_sizes[..], &score_sizes[..]), ([_, None], [_]))
        && boxes.dim(1) == 4
        && (boxes.dim(0) == scores.dim(0) || box_sizes[0].or(score_sizes[0]).is_some());
    require!(fits, "the boxes must be [n,4] and the scores [n], not {boxes} and {scores}");
    let bound = boxes.dim(0).min(scores.dim(0));
    let (boxes, mut scores) = (boxes.slice_axis(0, 0, bound), scores.slice_axis(0, 0, bound));
    if let Some(size) = box_sizes[0].or(score_sizes[0]) {
        scores = op.hlo().iota(Dtype::S32, &[bound], 0).lt(size).select(scores, OUT);
    }
    Ok((boxes, scores))
}

/// The intersection over the union of box `chosen` with each box. Either corner may come first.
fn overlaps<'b>(boxes: Tensor<'b>, chosen: Tensor<'b>) -> Tensor<'b> {
    let edges = |boxes: Tensor<'b>, side: i64| {
        let (a, b) = (boxes.at(1, side), boxes.at(1, side + 2));
        (a.min(b), a.max(b))
    };
    let one = boxes.dynamic_slice_axis(0, chosen, 1);
    let [height, width] = [0, 1].map(|side| {
        let ((low, high), (own_low, own_high)) = (edges(boxes, side), edges(one, side));
        [high - low, own_high - own_low, (high.min(own_high) - low.max(own_low)).max(0)]
    });
    let [area, own_area, shared] = [0, 1, 2].map(|index| height[index] * width[index]);
    (area.le(0) | own_area.le(0)).select(0, shared / (area + own_area - shared))
}

fn suppress(op: &Op) -> Lowered {
    let version: u8 = op.name().trim_start_matches("NonMaxSuppressionV").parse().unwrap_or(1);
    let (hlo, (boxes, scores)) = (op.hlo(), candidates(op)?);
    let dtype = scores.dtype();
    let setting = |name: &str| op.scalar(name).map(|value| wide(value.convert(dtype)));
    let most_overlap = match version {
        1 => hlo.scalar(Dtype::F32, op.attr::<f32>("iou_threshold")?),
        _ => setting("iou_threshold")?,
    };
    let floor = match version {
        ..3 => wide(hlo.scalar(dtype, dtype.min_finite())),
        _ => setting("score_threshold")?,
    };
    let softness = (version == 5).then(|| setting("soft_nms_sigma")).transpose()?;

    let (limit, box_count) = (op.scalar("max_output_size")?, scores.dim(0));
    let padded = op.attr_or("pad_to_max_output_size", false)?;
    let capacity = if padded {
        op.const_int("max_output_size")?
    } else {
        limit.upper_bound().unwrap_or(box_count).min(box_count)
    };
    require!(capacity >= 0, "`max_output_size` is negative");

    let mut state = vec![
        hlo.scalar(Dtype::S32, 0),
        hlo.zeros(Dtype::S32, &[capacity]),
        hlo.zeros(Dtype::F32, &[capacity]),
        wide(scores).gt(floor).select(wide(scores), OUT),
    ];
    if capacity.min(box_count) > 0 {
        state = hlo.while_loop(
            &state,
            |state| state[0].lt(limit) & state[3].reduce(Binary::Maximum, &[0]).gt(OUT),
            |state| {
                let (count, picked, picked_scores, left) = (state[0], state[1], state[2], state[3]);
                let best = arg_extreme(left, 0, Binary::Maximum);
                let overlap = overlaps(wide(boxes), best);
                let mut next = overlap.gt(most_overlap).select(OUT, left);
                if let Some(sigma) = softness {
                    let faded = left * (overlap.square() * (-0.5 / sigma)).exp();
                    next = sigma.gt(0).select(faded.gt(floor).select(faded, OUT), next);
                }
                let (next_count, place) = (count + 1, best.reshape(&[1]));
                let picked = picked.dynamic_update_axis(place, 0, count);
                let score = left.dynamic_slice_axis(0, best, 1);
                let picked_scores = picked_scores.dynamic_update_axis(score, 0, count);
                let left = hlo.iota(Dtype::S32, &[box_count], 0).eq(best).select(OUT, next);
                vec![next_count, picked, picked_scores, left]
            },
        );
    }

    let count = state[0].known_within(0, capacity);
    let size = [(!padded).then_some(count)];
    let picked = Value::sized(state[1], &size);
    Ok(match version {
        4 => vec![picked, count.into()],
        5 => vec![picked, Value::sized(state[2].convert(dtype), &size), count.into()],
        _ => vec![picked],
    }
    .into())
}

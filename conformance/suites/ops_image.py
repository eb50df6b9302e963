"""Resizing, colours and the suppression of boxes."""

from __future__ import annotations

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._feeds import fp, i32, u8
from suites._one_op import Case, Tensor, ops, record, regressions

MODES: list[dict[str, bool]] = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


def resizing(case: Case) -> None:
    modes = {
        "legacy": {},
        "corners": {"align_corners": True},
        "centers": {"half_pixel_centers": True},
    }
    sizes = {"up": ((3, 4), (7, 9)), "down": ((9, 7), (4, 3))}
    single = {"single": ((1, 5), (3, 1))}  # Aligning corners divides by the size less one.
    for mode, attributes in modes.items():
        for change, (old, new) in (sizes | single if mode == "corners" else sizes).items():
            image = fp([2, *old, 3])
            for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
                case(f"{op}_{mode}_{change}", images=image, size=new, **attributes)
            case(
                f"ResizeBilinearGrad_{mode}_{change}",
                grads=fp([2, *new, 3]),
                original_image=image,
                **attributes,
            )
    # Source positions that fall exactly between two pixels.
    case(
        "ResizeNearestNeighbor_corners_halfway", images=fp("1342"), size=(5, 7), align_corners=True
    )
    pixels = u8.wide("1432")
    for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
        case(f"{op}_uint8", images=pixels, size=(8, 6), half_pixel_centers=True)
        case(f"{op}_f16", images=fp.grid("1432"), size=(2, 6))


def colours(case: Case) -> None:
    image = fp("2353", 0, 1)
    # Black, white, greys, and colours with two equal channels.
    palette = fp.of(np.reshape(np.meshgrid(*[[0, 0.5, 1]] * 3), (3, 3, 9)).T)
    for variant, x in {"random": image, "palette": palette}.items():
        case(f"RGBToHSV_{variant}", images=x)
        case(f"HSVToRGB_{variant}", images=x)
    case("RGBToHSV_rank1_f64", images=fp("3", 0, 1))
    case("HSVToRGB_rank2_f64", images=fp("73", 0, 1))
    case("AdjustHue_forward", images=image, delta=fp.of(0.37))
    case("AdjustHue_backward_palette", images=palette, delta=fp.of(-0.8))
    case("AdjustSaturation_weaker", images=image, scale=fp.of(0.4))
    case("AdjustSaturation_clipped_palette", images=palette, scale=fp.of(2.5))
    case("AdjustContrastv2_batch", images=image, contrast_factor=fp.of(1.7))
    case("AdjustContrastv2_rank3", images=fp("452"), contrast_factor=fp.of(-0.5))


def resizing_corners(case: Case) -> None:
    def nearest(x: Tensor) -> list[Tensor]:
        # From 6 to 74 and from 14 to 46, exact arithmetic would pick other pixels than float32.
        results = []
        for mode, size in product(MODES, [(12, 42), (74, 46), (4, 5)]):
            resized = ops.ResizeNearestNeighbor(images=x, size=size, **mode)
            results += [resized, ops.ResizeNearestNeighborGrad(grads=resized, size=(6, 14), **mode)]
        return results

    case("ResizeNearestNeighbor_both_ways", nearest, x=fp([1, 6, 14, 1]))

    def bicubic(x: Tensor) -> list[Tensor]:
        results = []
        for mode, size in product(MODES, [(11, 9), (2, 3)]):
            resized = ops.ResizeBicubic(images=x, size=size, **mode)
            results += [resized, ops.ResizeBicubicGrad(grads=resized, original_image=x, **mode)]
        return results

    case("ResizeBicubic_both_ways", bicubic, x=fp("1542"))

    def whole_factors(x: Tensor) -> list[Tensor]:
        resizers = ops.ResizeBilinear, ops.ResizeBicubic, ops.ResizeNearestNeighbor
        settings = product(resizers, MODES, [(4, 8), (6, 12), (8, 3)], [x, x[:, :1, :1]])
        return [resize(images=images, size=size, **mode) for resize, mode, size, images in settings]

    case("Resize_by_whole_factors", whole_factors, x=fp("1242"))

    def flat(x: Tensor) -> Tensor:
        """One bit too few would take a whole level off."""
        return tf.cast(ops.ResizeBilinear(images=x, size=(7, 11), **MODES[2]), tf.uint8)

    case("ResizeBilinear_one_colour", flat, x=u8.of(np.full((1, 3, 3, 1), 255)))

    def crops(x: Tensor, boxes: Tensor) -> list[Tensor]:
        crop = partial(ops.CropAndResize, image=x, boxes=boxes, box_ind=[1, 0, 1, 1])
        return [
            crop(crop_size=size, method=method, extrapolation_value=7.0)
            for size, method in product([(4, 7), (1, 3)], ["bilinear", "nearest"])
        ]

    boxes = [[0, 0, 1, 1], [0.1, 0.25, 0.83, 0.6], [0.9, 1, 0.2, 0], [-0.3, 0.4, 0.7, 1.4]]
    case("CropAndResize_methods", crops, x=fp("2682"), boxes=fp.of(boxes))

    def adjusted(x: Tensor) -> list[Tensor]:
        return [
            ops.AdjustHue(images=x, delta=0.3),
            ops.AdjustHue(images=x, delta=-1.7),
            ops.AdjustSaturation(images=x, scale=0.6),
            ops.RGBToHSV(images=x),
        ]

    case("Colours_negative_pixels", adjusted, x=fp("453"))


def padded_selection(**operands: Any) -> Any:
    """What pads the selection is not defined, so it is masked."""
    indices, count = ops.NonMaxSuppressionV4(pad_to_max_output_size=True, **operands)
    return tf.where(tf.range(tf.size(indices)) < count, indices, -1), count


def suppression(case: Case) -> None:
    def scattered(rng: np.random.Generator) -> np.ndarray:
        corner = rng.uniform(0, 1, (17, 2))
        return np.hstack([corner, corner + rng.uniform(0.5, 1, (17, 2))])

    # Each box overlaps only its neighbours, so a suppressed box must not suppress the next.
    chain = np.array([[0, 0.4 * i, 1, 0.4 * i + 1] for i in range(6)])
    falling = fp.of(np.linspace(0.9, 0.4, 6))
    for variant, boxes, scores, limit, overlap, floor in [
        ("random", fp.drawn(scattered), fp([17], 0, 1), 12, 0.3, 0.0),
        ("limited", fp.drawn(scattered), fp([17], 0, 1), 3, 0.6, 0.0),
        ("score_threshold", fp.drawn(scattered), fp([17]), 17, 0.5, 0.2),
        ("chain", fp.of(chain), falling, 5, 0.3, 0.0),
        ("flipped_corners", fp.of(chain[:, [2, 3, 0, 1]]), falling, 5, 0.3, 0.0),
        ("tied_scores", fp.of(chain), fp.of([0.5] * 6), 5, 0.3, 0.0),
        ("none_left", fp.of(chain), falling, 4, 0.3, 2.0),
    ]:
        operands = {
            "boxes": boxes,
            "scores": scores,
            "max_output_size": limit,
            "iou_threshold": fp.of(overlap),
            "score_threshold": fp.of(floor),
        }
        case(f"NonMaxSuppressionV4_{variant}", padded_selection, **operands)
        if variant in ("random", "chain"):
            case(f"NonMaxSuppressionV3_{variant}", **operands)


def suppression_versions(case: Case) -> None:
    def scattered(rng: np.random.Generator) -> np.ndarray:
        corner = rng.uniform(0, 1, (17, 2))
        return np.hstack([corner, corner + rng.uniform(0.5, 1, (17, 2))])

    def versions(boxes: Tensor, scores: Tensor, limit: Tensor) -> list[Any]:
        shared = {"boxes": boxes, "scores": scores, "iou_threshold": 0.3}
        floored = {**shared, "score_threshold": 0.1}
        return [
            ops.NonMaxSuppression(max_output_size=99, **shared),
            ops.NonMaxSuppressionV2(max_output_size=limit, **shared),
            ops.NonMaxSuppressionV3(max_output_size=0, **floored),
            ops.NonMaxSuppressionV4(max_output_size=20, pad_to_max_output_size=True, **floored),
            ops.NonMaxSuppressionV5(max_output_size=9, soft_nms_sigma=0.0, **floored),
            ops.NonMaxSuppressionV5(max_output_size=12, soft_nms_sigma=0.25, **floored),
        ]

    operands = {"boxes": fp.drawn(scattered), "scores": fp([17], 0, 1)}
    case("NonMaxSuppression_versions", versions, limit=i32.of(3), **operands)

    def masked(boxes: Tensor, scores: Tensor) -> Tensor:
        kept = scores < 0.7
        return tf.image.non_max_suppression(boxes[kept], scores[kept], 10, 0.4)

    case("NonMaxSuppression_after_a_mask", masked, **operands)


def write(out: Writer) -> None:
    for family in (resizing, colours, suppression):
        family(partial(record, out))
    for family in (resizing_corners, suppression_versions):
        family(regressions(out))

"""Resizing, colours and the suppression of boxes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from cases import Writer
from suites._operands import Case, Feed, given, grid, ops, real, record, whole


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
            image = real(2, *old, 3)
            for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
                case(f"{op}_{mode}_{change}", images=image, size=new, **attributes)
            case(
                f"ResizeBilinearGrad_{mode}_{change}",
                grads=real(2, *new, 3),
                original_image=image,
                **attributes,
            )
    # Source positions that fall exactly between two pixels.
    case(
        "ResizeNearestNeighbor_corners_halfway",
        images=real(1, 3, 4, 2),
        size=(5, 7),
        align_corners=True,
    )
    pixels = whole(1, 4, 3, 2, high=256, dtype=np.uint8)
    for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
        case(f"{op}_uint8", images=pixels, size=(8, 6), half_pixel_centers=True)
        case(f"{op}_f16", images=grid(1, 4, 3, 2), size=(2, 6))


def colours(case: Case) -> None:
    image = real(2, 3, 5, 3, low=0)
    # Black, white, greys, and colours with two equal channels.
    palette = given(np.reshape(np.meshgrid(*[[0, 0.5, 1]] * 3), (3, 3, 9)).T)
    for variant, x in {"random": image, "palette": palette}.items():
        case(f"RGBToHSV_{variant}", images=x)
        case(f"HSVToRGB_{variant}", images=x)
    case("RGBToHSV_rank1_f64", images=real(3, low=0))
    case("HSVToRGB_rank2_f64", images=real(7, 3, low=0))
    case("AdjustHue_forward", images=image, delta=given(0.37))
    case("AdjustHue_backward_palette", images=palette, delta=given(-0.8))
    case("AdjustSaturation_weaker", images=image, scale=given(0.4))
    case("AdjustSaturation_clipped_palette", images=palette, scale=given(2.5))
    case("AdjustContrastv2_batch", images=image, contrast_factor=given(1.7))
    case("AdjustContrastv2_rank3", images=real(4, 5, 2), contrast_factor=given(-0.5))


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
    falling = given(np.linspace(0.9, 0.4, 6))
    for variant, boxes, scores, limit, overlap, floor in [
        ("random", Feed(scattered), real(17, low=0), 12, 0.3, 0.0),
        ("limited", Feed(scattered), real(17, low=0), 3, 0.6, 0.0),
        ("score_threshold", Feed(scattered), real(17), 17, 0.5, 0.2),
        ("chain", given(chain), falling, 5, 0.3, 0.0),
        ("flipped_corners", given(chain[:, [2, 3, 0, 1]]), falling, 5, 0.3, 0.0),
        ("tied_scores", given(chain), given([0.5] * 6), 5, 0.3, 0.0),
        ("none_left", given(chain), falling, 4, 0.3, 2.0),
    ]:
        operands = {
            "boxes": boxes,
            "scores": scores,
            "max_output_size": limit,
            "iou_threshold": given(overlap),
            "score_threshold": given(floor),
        }
        case(f"NonMaxSuppressionV4_{variant}", padded_selection, **operands)
        if variant in ("random", "chain"):
            case(f"NonMaxSuppressionV3_{variant}", **operands)


def write(out: Writer) -> None:
    for family in (resizing, colours, suppression):
        family(partial(record, out))

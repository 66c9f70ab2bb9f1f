"""Histograms and feature-map thumbnails, as data for the report's page to draw."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfl_run.arrays import Array

_BINS = 48
_SIDE = 56  # the most pixels along a thumbnail's edge


def histogram(sides: Sequence[Array], step: float | None) -> dict[str, Any] | None:
    """Counts of each side's finite values, in the same bins."""
    finite = [values[np.isfinite(values)] for values in sides]
    if not (filled := [values for values in finite if values.size]):
        return None
    low, high = float(min(v.min() for v in filled)), float(max(v.max() for v in filled))
    start, width = low, (high / _BINS - low / _BINS) or 1.0
    if step:  # a whole number of steps to a bin, or the counts would form a comb
        start, width = low - step / 2, step * math.ceil((high - low + step) / step / _BINS)
    count = min(int(high / width - start / width) + 1, _BINS)
    bins = [np.clip(v / width - start / width, 0, count - 1).astype(np.intp) for v in finite]
    counts = [np.bincount(numbers, minlength=count).tolist() for numbers in bins]
    return {"low": low, "high": high, "counts": counts}


def thumbnails(sides: Sequence[Array], pixels: int) -> dict[str, Any] | None:
    """Up to 8 channels of each side on one scale, then their differences, within `pixels` each.

    Of two sides, the channels that differ most are shown; of one, those that vary most.
    """
    planes = [_planes(np.nan_to_num(values, posinf=0, neginf=0)) for values in sides]
    height, width, channels = planes[0].shape
    if height * width < 2 or not channels or planes[0].shape != planes[-1].shape:
        return None
    gaps = np.abs(planes[0] - planes[-1])
    interest = np.square(gaps).sum((0, 1)) if gaps.any() else planes[0].var((0, 1))
    side = min(_SIDE, math.isqrt(pixels))
    down, across = -(-height // side), -(-width // (side if height > 1 else side * 4))
    count = min(8, max(pixels * down * across // (height * width), 1))
    chosen = np.argsort(-interest, kind="stable")[:count]
    shown = [values[::down, ::across, chosen] for values in planes]
    low, high = min(v.min() for v in shown), max(v.max() for v in shown)
    strips = [_strip(values, low, high) for values in shown]
    if len(sides) > 1:  # the largest of each block, so that a single wrong value shows
        gaps = np.maximum.reduceat(gaps[..., chosen], np.arange(0, height, down), axis=0)
        gaps = np.maximum.reduceat(gaps, np.arange(0, width, across), axis=1)
        strips.append(_strip(gaps, 0, gaps.max()))
    return {
        "height": shown[0].shape[0],
        "width": shown[0].shape[1],
        "channels": chosen.tolist() if channels > 1 else [None],
        "low": float(low),
        "high": float(high),
        "gap": float(gaps.max()),
        "strips": strips,
    }


def _planes(values: Array) -> Array:
    """[height, width, channel]: the first image of a batch, or anything else as one matrix."""
    if not values.size:
        return values.reshape(0, 0, 0)
    if values.ndim >= 4 and values.shape[-3] * values.shape[-2] > 1:
        images = values.reshape(-1, *values.shape[-3:])
        if 1 not in images.shape[1:3]:
            first: Array = images[0]
            return first
    sizes = [size for size in values.shape if size > 1] or [1]
    return values.reshape(-1, sizes[-1], 1)


def _strip(values: Array, low: float, high: float) -> str:
    """One byte for each pixel, channel after channel."""
    levels = (values.transpose(2, 0, 1) - low) * (255 / (high - low) if high > low else 0)
    return base64.b64encode(np.rint(np.nan_to_num(levels)).astype(np.uint8).tobytes()).decode()

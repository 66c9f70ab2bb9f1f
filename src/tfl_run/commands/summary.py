"""How a tensor's values are shown: a short summary, or its best classes."""

from typing import Any

import numpy as np

from tfl_run.arithmetic import affine
from tfl_run.arrays import Array
from tfl_run.commands.terminal import echo, echo_table, shorten, width
from tfl_run.schema.model import Tensor

_VALUES_SHOWN = 8
_ROWS_SHOWN = 16


def real_values(value: Array, tensor: Tensor) -> Array:
    """Dequantised, if the tensor is quantised."""
    scaling = tensor.quantization
    if scaling is None or value.dtype.kind not in "iu" or not scaling.scales.any():
        return value
    if scaling.per_axis and value.shape[scaling.axis : scaling.axis + 1] != scaling.scales.shape:
        return value
    scales, zero_points = (
        affine.along(part, scaling.axis, value.ndim)
        for part in (scaling.scales, scaling.zero_points)
    )
    with np.errstate(all="ignore"):
        return affine.dequantize(value, scales, zero_points)


def top_classes(value: Array, tensor: Tensor, count: int) -> list[list[dict[str, Any]]]:
    """For each row along the last axis, the best classes. Ties go to the lower number."""
    if value.dtype.kind not in "iuf" or value.ndim == 0 or value.size == 0:
        return []
    scores = real_values(value, tensor).reshape(-1, value.shape[-1])
    ranking = np.argsort(-scores.astype(np.float64), axis=1, kind="stable")[:, :count]
    return [
        [{"class": int(number), "score": row[number].item()} for number in best]
        for row, best in zip(scores, ranking)
    ]


def describe_value(value: Array, tensor: Tensor, top: int | None = None) -> dict[str, Any]:
    """For JSON. `top` has one list for a single row, and a list of them for more."""
    described = {"dtype": _type_name(value, tensor), "shape": value.shape, "values": value}
    if top and (rows := top_classes(value, tensor, top)):
        described["top"] = rows[0] if len(rows) == 1 else rows
    return described


def echo_value(name: str, value: Array, tensor: Tensor, top: int | None = None) -> None:
    kind = f"{_type_name(value, tensor)} {list(value.shape)}"
    echo(f"{shorten(name, max(width() - len(kind) - 2, 20))}: {kind}", bold=True)
    if top and (rows := top_classes(value, tensor, top)):
        _echo_top(rows)
    elif value.size:
        _echo_summary(value)


def _type_name(value: Array, tensor: Tensor) -> str:
    return str(tensor.type if value.dtype == tensor.type.dtype else value.dtype)


def _echo_top(rows: list[list[dict[str, Any]]]) -> None:
    header = ["row", "class", "score"]
    cells = [
        [number, best["class"], f"{best['score']:.4f}"]
        for number, row in enumerate(rows[:_ROWS_SHOWN])
        for best in row
    ]
    first = int(len(rows) == 1)
    echo_table(header[first:], [row[first:] for row in cells], right=range(3), indent="  ")
    if len(rows) > _ROWS_SHOWN:
        echo(f"  and {len(rows) - _ROWS_SHOWN:,} more rows; --json has them all")


def _echo_summary(value: Array) -> None:
    shown = [_cell(item) for item in value.flat[:_VALUES_SHOWN].tolist()]
    while len(shown) > 1 and len(" ".join(shown)) > width() - 6:
        shown.pop()
    echo(f"  {' '.join(shown)}{' ...' if len(shown) < value.size else ''}")
    if len(shown) < value.size and value.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            mean = value.mean(dtype=np.float64)
        best = np.unravel_index(value.argmax(), value.shape)
        echo(
            f"  min {_cell(value.min().item())}  mean {mean:.5g}  "
            f"max {_cell(value.max().item())} at {[int(i) for i in best]}"
        )


def _cell(item: Any) -> str:
    if isinstance(item, bytes):
        return f'"{item.decode(errors="backslashreplace")}"'
    return f"{item:.5g}" if isinstance(item, float | complex) else str(item)

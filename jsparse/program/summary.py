"""`jsparse.summary`."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from jsparse import backends
from jsparse.nn import Linear
from jsparse.nn.functional.conv import conv_sites
from jsparse.nn.modules.conv import Conv
from jsparse.program import passes
from jsparse.program.arguments import Arguments
from jsparse.program.recording import Recording, explanation
from jsparse.program.steps import Unrecordable
from jsparse.program.twin import Twin
from jsparse.program.wrapping import evaluating
from jsparse.runtime import graph
from jsparse.runtime.arrays import to_numpy
from jsparse.tensor import SparseTensor
import jittor as jt
from jittor import nn

_HEADINGS = ("layer", "kind", "sites", "pairs", "FLOPs", "parameters", "ms", "fused with")
_TEXT_COLUMNS = (0, 1, 7)


class _Row(NamedTuple):
    name: str
    kind: str
    sites: int | None
    pairs: int | None
    flops: int | None
    parameters: int
    seconds: float


def _pairs(layer: nn.Module, x: Any, y: Any) -> int | None:
    """How many input rows meet an output row in a product."""
    if isinstance(layer, Conv):
        table = conv_sites(x.coords, layer.geometry(), layer.transposed, None, False, y, backends.select())[1].table
        return len(y.coords) if table is None else int((to_numpy(table.entries) >= 0).sum())
    if isinstance(layer, (Linear, nn.Linear)):
        return len(y.coords) if isinstance(y, SparseTensor) else math.prod(y.shape[:-1])
    return None


def _measuring(layer: nn.Module, name: str, rows: list[_Row]) -> Any:
    def execute(*args: Any, **kwargs: Any) -> Any:
        jt.sync_all(True)
        start = time.perf_counter()
        y = type(layer).execute(layer, *args, **kwargs)
        jt.sync_all(True)
        seconds = time.perf_counter() - start
        pairs = _pairs(layer, (*args, *kwargs.values())[0], y) if args or kwargs else None
        flops = None if pairs is None else 2 * pairs * math.prod(layer.weight.shape[-2:])
        sites = len(y.coords) if isinstance(y, SparseTensor) else y.shape[0] if isinstance(y, jt.Var) else None
        rows.append(_Row(name, type(layer).__name__, sites, pairs, flops, parameter_count(layer), seconds))
        return y

    return execute


def parameter_count(module: nn.Module) -> int:
    """Without running statistics."""
    return sum(
        var.numel() for name, var in module.state_dict().items() if var.dtype.is_float() and "running_" not in name
    )


def _unmapped(x: Any) -> Any:
    """A tensor that has no maps yet, so that each run pays for its own."""
    if not isinstance(x, SparseTensor) or x.coords.parent is not None:
        return x
    index = x.coords.index
    return SparseTensor(x.values, index.indices, x.stride, batch_size=index.batch_size, bounds=x.bounds, ndim=x.ndim)


def _measured(model: nn.Module, args: tuple[Any, ...]) -> list[_Row]:
    twin = Twin(model, lambda var, name: var.detach())
    rows: list[_Row] = []
    for module in twin.modules:
        if len(module.modules()) == 1:
            vars(module)["execute"] = _measuring(module, twin.names[id(module)], rows)
    for _ in range(2):  # the first run builds kernels
        rows.clear()
        twin.model(*map(_unmapped, args))
    return rows


def _fusions(model: nn.Module, args: tuple[Any, ...]) -> dict[str, str]:
    """For each layer whose work another's kernel does, the name of that one."""
    recording = Recording(model, Arguments((args, {})), naming=True)
    steps = passes.optimized(recording.recorder.steps, [var.value for var in recording.results])
    return {layer: step.layers[0] for step in steps for layer in step.layers[1:] if layer != step.layers[0]}


def _lines(table: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table)]
    for cells in table:
        padded = (
            cell.ljust(width) if column in _TEXT_COLUMNS else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(cells, widths))
        )
        yield "  ".join(padded).rstrip()


def summary(model: nn.Module, *args: Any) -> None:
    """Prints each layer's output sites, pairs, FLOPs, parameters and time, and which kernel `compile` fuses it into.

    The layers run one by one, in evaluation mode, and the first to need a map pays for it. A multiply-add is two
    FLOPs. The model stays as it is.

    Args:
        model: any Module, compiled or not.
        args: its arguments.

    >>> import jsparse.nn as spnn
    >>> x = SparseTensor([1.0, 2.0], [[0, 0, 0], [1, 0, 0]])
    >>> summary(nn.Sequential(spnn.Conv3d(1, 8), spnn.ReLU()), x)  # doctest: +ELLIPSIS
    layer  kind    sites  pairs  FLOPs  parameters ... ms  fused with
    0      Conv3d      2      4     64         216 ...
    1      ReLU        2                         0 ...  0
    total                     4     64         216 ...
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"summary takes a Module, got {type(model).__name__}")
    with graph.untracked(), evaluating(model):
        rows = _measured(model, args)
        try:
            fused, remark = _fusions(model, args), []
        except Unrecordable as failure:
            fused, remark = {}, [f"It can't be compiled: {explanation(failure)}"]
    pairs, flops = (sum(filter(None, (getattr(row, name) for row in rows))) for name in ("pairs", "flops"))
    table: list[tuple[str, ...]] = [_HEADINGS]
    for row in (
        *rows,
        _Row("total", "", None, pairs, flops, parameter_count(model), sum(row.seconds for row in rows)),
    ):
        counts = ("" if number is None else f"{number:,}" for number in row[2:6])
        table.append((row.name, row.kind, *counts, f"{row.seconds * 1000:.2f}", fused.get(row.name, "")))
    print(*_lines(table), *remark, sep="\n")

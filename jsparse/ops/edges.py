"""Attention and reductions over the edges of a graph."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from jsparse.ops.autograd import attach, needs_grad, pin
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.ops.records import POOLINGS
from jsparse.runtime import graph as binding
from jsparse.runtime import scopes
from jsparse.runtime.operation import Operation
import jittor as jt

_group, _reduce, _reduce_grad = map(Operation, ("group_edges", "edge_reduce", "edge_reduce_grad"))
_attend, _attend_grad = Operation("edge_attention"), Operation("edge_attention_grad")


class End(IntEnum):
    """What stands at one end of the edges. `EdgeEnd` in csrc."""

    SOURCE = 0  # the first row of the array
    TARGET = 1
    OWN_NUMBER = 2  # edge e has a vertex e to itself


class Graph(NamedTuple):
    """Integer `edges` `[2, E]` from so many `sources` to so many `targets`.

    Its lists stay with the Var until that is given new values, so every layer on it shares them.
    """

    edges: jt.Var
    sources: int
    targets: int
    source_end: End = End.SOURCE
    target_end: End = End.TARGET

    def into_edges(self) -> Graph:
        """From each edge's source to a vertex of the edge's own. A sum over it gathers a row for each edge."""
        return self._replace(targets=self.edges.shape[1], target_end=End.OWN_NUMBER)

    def out_of_edges(self) -> Graph:
        """From a vertex of each edge's own to its target."""
        return self._replace(sources=self.edges.shape[1], source_end=End.OWN_NUMBER)

    def incoming(self) -> list[jt.Var]:
        """The list of each target. Making them checks the edges, with one sync."""
        return self._lists(self.target_end, self.source_end, self.targets, self.sources, checked=True)

    def outgoing(self) -> list[jt.Var]:
        return self._lists(self.source_end, self.target_end, self.sources, self.targets, checked=False)

    def _lists(self, *key: int, checked: bool) -> list[jt.Var]:
        kept: dict[tuple[int, ...], list[jt.Var]]
        made_for, kept = getattr(self.edges, "_jsparse_lists", (None, {}))
        if made_for != self.edges.id:
            kept = {}
            self.edges._jsparse_lists = (self.edges.id, kept)
        if key not in kept:
            is_recorded = scopes.current().recorder is not None  # then the operation must check for itself
            *lists, stray = _group(self.edges, *key, checked and is_recorded)
            if checked and not is_recorded and (edge := binding.read(stray)[0]) >= 0:
                source, target = self.edges.numpy()[:, edge].tolist()
                raise ValueError(
                    f"edge {edge}, counting from 0, runs from vertex {source} to vertex {target}, but the features "
                    f"have rows for {self.sources} sources and {self.targets} targets"
                )
            kept[key] = lists
        return kept[key]


def edge_attention(q: jt.Var, k: jt.Var, v: jt.Var, graph: Graph, heads: int, scale: float) -> jt.Var:
    """`[targets, C]`, for arrays of one type."""
    inputs = [pin(for_kernels(x)) for x in (q, k, v)]
    arguments = *inputs, graph.incoming(), heads, scale
    # Taken now, because the edges may be edited before a backward pass.
    outgoing = graph.outgoing() if any(map(needs_grad, inputs)) else None
    y, log_sum_exp = _attend(*arguments)
    result = attach(y, inputs, lambda dy: _attend_grad(*arguments, outgoing, y, log_sum_exp, dy), inputs)
    return cast(result, str(q.dtype))


def edge_reduce(x: jt.Var, graph: Graph, kind: str) -> jt.Var:
    """`[targets, C]`: the "sum", "mean" or "max" of the sources of each target, in the type of `x`."""
    dtype, x, incoming = str(x.dtype), for_kernels(x), graph.incoming()
    outgoing = graph.outgoing() if needs_grad(x) else None
    y, winners = _reduce(x, incoming, POOLINGS[kind])
    return cast(attach(y, (x,), lambda dy: _reduce_grad(dy, incoming, outgoing, POOLINGS[kind], winners)), dtype)

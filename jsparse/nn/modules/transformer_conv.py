"""The graph transformer layer (Shi et al., Masked Label Prediction, 2021)."""

from __future__ import annotations

from functools import reduce
from typing import Any

from jsparse import backends, operands
from jsparse.nn.functional import checks
from jsparse.nn.functional.activation import dropout, sigmoid
from jsparse.nn.functional.attention import head_channels
from jsparse.nn.functional.edges import checked_graph
from jsparse.nn.modules.linear import Linear
from jsparse.nn.modules.module import Module
from jsparse.ops.edges import Graph
from jsparse.ops.records import Combination
from jsparse.runtime.arguments import count, integers
import jittor as jt


def _add(left: jt.Var, right: jt.Var) -> jt.Var:
    return operands.combine(left, right, Combination.ADD)


def _multiply(values: jt.Var, factor: jt.Var | float) -> jt.Var:
    return operands.combine(values, operands.operand(factor, values), Combination.MULTIPLY)


class TransformerConv(Module):
    """`functional.edge_attention` between linear layers, with the arguments and state dict of PyTorch Geometric's.

    Call it with `x`, or a pair of the sources' and the targets' features, and `edge_index` `[2, E]`. Features are Vars
    `[N, C]` or sparse tensors, and the result is of the targets' kind. With `edge_dim`, or with `dropout` in training,
    each edge has a key and a value of its own, so only then are arrays `[E, heads * out_channels]` stored.

    Args:
        in_channels: one number, or those of the sources and of the targets.
        out_channels: of each head, up to 256.
        concat: the heads' results lie side by side. Otherwise they are averaged.
        beta: a learned gate mixes that with the vertex's own term, in place of adding the two.
        dropout: the probability that training drops an edge's weight in a head.
        edge_dim: the channels of `edge_attr` `[E, edge_dim]`, a third argument, which adds to the keys and values.
        bias: whether the linear layers of the vertices have one.
        root_weight: whether a linear layer of the target itself is part of the result.

    >>> TransformerConv(3, 8, heads=2)(jt.ones((4, 3)), [[0, 1, 2], [1, 2, 3]]).shape
    [4,16,]
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
    ) -> None:
        super().__init__()
        sources, targets = integers("in_channels", in_channels, 1, 2)
        self.in_channels, self.out_channels = in_channels, count("out_channels", out_channels)
        self.heads, width = count("heads", heads), int(heads * out_channels)
        head_channels(width, heads)
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be from 0 to 1, got {dropout}")
        self.concat, self.beta, self.root_weight = concat, beta and root_weight, root_weight
        self.dropout, self.edge_dim, self.is_train = dropout, edge_dim, True
        result = width if concat else self.out_channels
        self.lin_key, self.lin_query = Linear(sources, width, bias), Linear(targets, width, bias)
        self.lin_value = Linear(sources, width, bias)
        self.lin_edge = None if edge_dim is None else Linear(count("edge_dim", edge_dim), width, False)
        self.lin_skip = Linear(targets, result, bias)  # PyTorch Geometric has it even without `root_weight`
        self.lin_beta = Linear(3 * result, 1, False) if self.beta else None

    def _per_edge(self, k: jt.Var, v: jt.Var, graph: Graph, edge_attr: jt.Var | None) -> tuple[jt.Var, jt.Var, Graph]:
        """A key and a value for each edge, and the graph in which those are the sources."""
        backend, edges = backends.select(), graph.edges.shape[1]
        k, v = (backend.edge_reduce(x, graph.into_edges(), "sum") for x in (k, v))
        if self.lin_edge is not None:
            if (rows := checks.features("TransformerConv", edge_attr).shape[0]) != edges:
                raise ValueError(f"TransformerConv needs a row of edge_attr for each of {edges} edges, got {rows}")
            term = backend.cast(self.lin_edge(edge_attr), str(k.dtype))
            k, v = _add(k, term), _add(v, term)
        if self.is_train and self.dropout and edges:  # dropping a weight is dropping the value that it multiplies
            kept = dropout(jt.ones((edges * self.heads, 1), v.dtype).stop_grad(), self.dropout, True)
            v = _multiply(v.reshape(-1, self.out_channels), kept).reshape(v.shape)
        return k, v, graph.out_of_edges()

    def execute(self, x: Any, edge_index: Any, edge_attr: jt.Var | None = None) -> Any:
        pair = x if isinstance(x, (tuple, list)) else (x, x)
        if len(pair) != 2:
            raise ValueError(
                f"TransformerConv takes features, or a pair of the sources' and the targets', got {len(pair)}"
            )
        if (edge_attr is None) != (self.edge_dim is None):
            raise ValueError(f"TransformerConv takes edge_attr exactly if it has an edge_dim, which is {self.edge_dim}")
        sources, targets = (checks.features("TransformerConv", side) for side in pair)
        backend, graph = (
            backends.select(),
            checked_graph("TransformerConv", edge_index, sources.shape[0], targets.shape[0]),
        )
        q, k, v = self.lin_query(targets), self.lin_key(sources), self.lin_value(sources)
        if edge_attr is not None or (self.is_train and self.dropout):
            k, v, graph = self._per_edge(k, v, graph, edge_attr)
        y = backend.edge_attention(q, k, v, graph, self.heads, self.out_channels**-0.5)
        if not self.concat and self.heads > 1:
            y = _multiply(reduce(_add, backend.split(y, self.heads)), 1 / self.heads)
        if self.root_weight:
            own = self.lin_skip(targets)
            if self.lin_beta is None:
                y = _add(y, own)
            else:
                lead = operands.combine(y, own, Combination.SUBTRACT)
                gate = sigmoid(self.lin_beta(backend.join([y, own, lead])))
                y = operands.combine(y, _multiply(lead, gate), Combination.SUBTRACT)
        return checks.like(pair[1], y)

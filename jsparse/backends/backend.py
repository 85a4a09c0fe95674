"""The operations that exist in more than one form."""

from __future__ import annotations

from jsparse.ops.activation import activate
from jsparse.ops.arithmetic import combine, dropout, leaky_relu
from jsparse.ops.columns import block_diagonal, join, split
from jsparse.ops.conv import conv
from jsparse.ops.cross_entropy import cross_entropy
from jsparse.ops.depthwise import depthwise
from jsparse.ops.dtypes import cast
from jsparse.ops.edges import edge_attention, edge_reduce
from jsparse.ops.encodings import basis_encode, grid_encode
from jsparse.ops.global_pool import global_pool, repeat_column, spread
from jsparse.ops.hash import spcount, sphash, spquery
from jsparse.ops.neighbours import downsample, lookup, neighbours, survey
from jsparse.ops.norm import norm
from jsparse.ops.pool import pool
from jsparse.ops.row_norm import row_norm
from jsparse.ops.select import take
from jsparse.ops.spmm import spmm


class Backend:
    """The native backend, which runs the library's kernels. A subclass replaces each function with its own."""

    fuses = True  # whether several layers may run as one kernel

    cast = staticmethod(cast)
    combine = staticmethod(combine)
    leaky_relu = staticmethod(leaky_relu)
    dropout = staticmethod(dropout)
    activate = staticmethod(activate)
    join = staticmethod(join)
    split = staticmethod(split)
    block_diagonal = staticmethod(block_diagonal)
    take = staticmethod(take)
    spmm = staticmethod(spmm)
    edge_attention = staticmethod(edge_attention)
    edge_reduce = staticmethod(edge_reduce)
    conv = staticmethod(conv)
    depthwise = staticmethod(depthwise)
    pool = staticmethod(pool)
    global_pool = staticmethod(global_pool)
    spread = staticmethod(spread)
    repeat_column = staticmethod(repeat_column)
    norm = staticmethod(norm)
    row_norm = staticmethod(row_norm)
    cross_entropy = staticmethod(cross_entropy)
    basis_encode = staticmethod(basis_encode)
    grid_encode = staticmethod(grid_encode)
    survey = staticmethod(survey)
    lookup = staticmethod(lookup)
    neighbours = staticmethod(neighbours)
    downsample = staticmethod(downsample)
    sphash = staticmethod(sphash)
    spquery = staticmethod(spquery)
    spcount = staticmethod(spcount)

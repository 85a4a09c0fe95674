"""The backend that `jsparse.backend("jittor")` selects."""

from __future__ import annotations

from jsparse.backends.backend import Backend
from jsparse.backends.meta.activation import activate
from jsparse.backends.meta.arithmetic import combine, dropout, leaky_relu
from jsparse.backends.meta.columns import join, split
from jsparse.backends.meta.conv import conv
from jsparse.backends.meta.cross_entropy import cross_entropy
from jsparse.backends.meta.edges import edge_attention, edge_reduce
from jsparse.backends.meta.encodings import basis_encode, grid_encode
from jsparse.backends.meta.global_pool import global_pool, repeat_column, spread
from jsparse.backends.meta.hash import spcount, sphash, spquery
from jsparse.backends.meta.norm import norm, row_norm
from jsparse.backends.meta.pool import depthwise, pool
from jsparse.backends.meta.rows import spmm, take
from jsparse.backends.meta.sites import downsample, lookup, neighbours, survey
from jsparse.ops.columns import block_diagonal
from jsparse.runtime.arrays import cast


class MetaBackend(Backend):
    fuses = False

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

import numpy as np
from helpers import numpy, var

import jsparse.nn.functional as F


def test_no_collisions_around_the_origin(backend):
    cells = np.indices((2, 16, 16, 16)).reshape(4, -1).T - [0, 8, 8, 8]
    hashes = F.sphash(var(cells, "int32")).numpy()
    assert (hashes.dtype, len(set(hashes.tolist()))) == (np.int64, 8192)


def hash_by_the_book(batch, *xyz):
    shifted = [value + 65536 for value in xyz]
    if batch < 2048 and all(0 <= value < 2**17 for value in shifted):
        return batch << 51 | shifted[0] << 34 | shifted[1] << 17 | shifted[2]
    state = 0
    for value in (batch, *shifted):
        state = (state + value) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return state >> 2 | 2**62


def test_hashes_are_the_same_everywhere(backend):
    sites = [[0, 0, 0, 0], [3, -5, 65535, -65536], [2048, 0, 0, 0], [1, 2**31 - 1, -(2**31), 7]]
    offsets = [[0, 0, 0], [1, 1, -1]]
    wanted = [[hash_by_the_book(b, x + i, y + j, z + k) for b, x, y, z in sites] for i, j, k in offsets]
    assert F.sphash(var(sites, "int32"), var(offsets, "int32")).numpy().tolist() == wanted
    assert F.sphash(var(sites, "float64")).numpy().tolist() == wanted[0]


def test_spquery_finds_the_first_position(backend):
    rng = np.random.default_rng(0)
    keys = rng.integers(-(2**62), 2**62, 900)
    keys[:4] = [0, -1, 2**32, 2**33]
    references, queries = rng.choice(keys[:600], 1000), rng.choice(keys, (3, 500))
    first = {key: i for i, key in reversed(list(enumerate(references.tolist())))}
    wanted = [[first.get(key, -1) for key in row] for row in queries.tolist()]
    assert F.spquery(var(queries), var(references)).numpy().tolist() == wanted
    assert F.spquery(var(queries), var(references[:0])).numpy().tolist() == [[-1] * 500] * 3


def test_spcount_skips_entries_out_of_range(backend):
    rows = np.random.default_rng(0).integers(-2, 12, 5000)
    wanted = np.bincount(rows[rows >= 0])[:10].tolist()
    assert F.spcount(var(rows, "int32"), 10).numpy().tolist() == wanted
    assert F.spcount(var(np.r_[rows, 2**32]), 10).numpy().tolist() == wanted


def test_empty_input(backend):
    assert F.sphash(np.zeros((0, 4), np.int32), [[0, 0, 0]]).shape == [1, 0]
    assert numpy(F.spquery(np.zeros(0, np.int64), [1, 2])).shape == (0,)
    assert F.spcount(np.zeros(0, np.int32), 2).numpy().tolist() == [0, 0]

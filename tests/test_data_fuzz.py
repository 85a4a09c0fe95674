"""A mangled file gives a sound cloud or an error with its name, quickly and in little memory."""

import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from test_data_files import RGB, XYZ, binary_ply, npy, pcd
from test_data_text import CLEAN

from jsparse.data import read_points

SEEDS = {
    **{f"clean.{suffix}": text.encode() for suffix, text in CLEAN.items()},
    "table.csv": b'Title\n2\n"X";"Y";"Z";R;G;B;Class\n1,5;2;3;4;5;6;7\n"1.000,5";2;;4;5;6;7\n',
    "colours.off": b"COFF3 2 0\n0 0 0 1 2 3 4\n1 0 0 1 2 3 4\n0 1 0 1 2 3 4\n3 0 1 2\n4 0 1 2 0 9 9 9\n",
    "normals.obj": b"v 0 0 0 1 0 0\nv 1 0 0 1 0 0\nv 0 1 0 1 0 0\nvn 0 0 1\nf 1//1 2/1/1 \\\n-1//-1\n",
    **{f"{encoding}.pcd": pcd(encoding) for encoding in ("ascii", "binary", "binary_compressed")},
    "binary.ply": binary_ply(),
    "array.npy": npy(np.c_[XYZ, RGB]),
    "sweep.bin": np.c_[XYZ, RGB[:, :2]].astype("<f4").tobytes(),
}
PIECES = st.one_of(
    st.binary(max_size=4),
    st.sampled_from([bytes([byte]) for byte in b' \t\r\n,;"#/\\-.0']),
    st.sampled_from([b"", b"-1", b"nan", b"1e999", b"999999999", b"9" * 18, b"9" * 30, b"\xff\xff\xff\x7f"]),
    st.sampled_from([b" 1" * 600, b"(" * 3000, b"1" * 6000, "\u00b2".encode()]),
)
EDITS = st.lists(st.tuples(st.integers(0, 400), st.sampled_from([0, 1, 1, 2, 4, 12, 10**6]), PIECES), max_size=4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=80, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(edits=EDITS)
def test_mangled_files(tmp_path, name, edits):
    raw, path = bytearray(SEEDS[name]), tmp_path / name
    path.write_bytes(raw)
    assert len(read_points(path))  # this also loads the format's library, outside the caps
    for place, removed, piece in edits:
        place %= len(raw) + 1
        raw[place : place + removed] = piece
    path.write_bytes(raw)

    start = time.thread_time()
    tracemalloc.start()
    try:
        cloud = read_points(path)
    except ValueError as error:
        assert str(error).startswith(f"{path}: ")
    else:
        assert len(cloud) <= len(raw) and np.isfinite(cloud.xyz).all()
        assert all(len(array) == len(cloud) for array in cloud.attributes().values())
        assert cloud.faces is None or np.isin(cloud.faces, range(len(cloud))).all()
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**24 and time.thread_time() - start < 2

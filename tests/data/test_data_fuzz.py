"""A mangled file gives a sound cloud or an error with its name, quickly and in little memory."""

import numpy as np
import pytest
from fuzzing import EDITS, capped, mangled
from hypothesis import given, settings
from test_data_files import RGB, XYZ, binary_ply, npy, pcd
from test_data_text import CLEAN

from jsparse.data import read_points, write_points

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEEDS = {
    **{f"clean.{suffix}": text.encode() for suffix, text in CLEAN.items()},
    "table.csv": b'Title\n2\n"X";"Y";"Z";R;G;B;Class\n1,5;2;3;4;5;6;7\n"1.000,5";2;;4;5;6;7\n',
    "colours.off": b"COFF3 2 0\n0 0 0 1 2 3 4\n1 0 0 1 2 3 4\n0 1 0 1 2 3 4\n3 0 1 2\n4 0 1 2 0 9 9 9\n",
    "normals.obj": b"v 0 0 0 1 0 0\nv 1 0 0 1 0 0\nv 0 1 0 1 0 0\nvn 0 0 1\nf 1//1 2/1/1 \\\n-1//-1\n",
    **{f"{encoding}.pcd": pcd(encoding) for encoding in ("ascii", "binary", "binary_compressed")},
    "binary.ply": binary_ply(),
    "binary.stl": bytes(80) + b"\1\0\0\0" + XYZ.tobytes() + bytes(2),
    "array.npy": npy(np.c_[XYZ, RGB]),
    "sweep.bin": np.c_[XYZ, RGB[:, :2]].astype("<f4").tobytes(),
}


def check(path, raw):
    path.write_bytes(raw)
    with capped():
        try:
            cloud = read_points(path)
        except ValueError as error:
            assert str(error).startswith(f"{path}: ")
            return
    assert len(cloud) <= len(raw) and np.isfinite(cloud.xyz).all()
    assert all(len(array) == len(cloud) for array in cloud.attributes().values())
    assert cloud.faces is None or np.isin(cloud.faces, range(len(cloud))).all()


@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=80)
@given(edits=EDITS)
def test_mangled_files(tmp_path, name, edits):
    path = tmp_path / name
    path.write_bytes(SEEDS[name])
    assert len(read_points(path))  # this also loads the format's library, outside the caps
    check(path, mangled(SEEDS[name], edits))


@pytest.mark.parametrize("name", ["cloud.npz", "cloud.las", "cloud.ply"])
def test_a_huge_number_anywhere_in_a_binary_file(tmp_path, name):
    path = tmp_path / name
    write_points(path, XYZ, colors=RGB)
    assert len(read_points(path)) == len(XYZ)
    original = path.read_bytes()
    for place in range(len(original)):
        check(path, mangled(original, [(place, 4, b"\xff\xff\xff\x1f")]))


def test_a_title_with_a_long_gap(tmp_path):
    check(tmp_path / "wide.xyz", b"a" + b" " * 10**5 + b"title\n1 2 3\n")

"""A made-up survey, small networks to label it with, and the one whole pass that tiles must agree with."""

import laspy
import numpy as np
from laspy.vlrs.vlrlist import VLRList

import jsparse.nn as spnn
from jsparse import survey
from jsparse.backbones import SparseResUNet
from jsparse.data import read_points, scan_sample
from jsparse.data.features import count_channels
import jittor as jt

VOXEL = 0.5
CLASSES = np.array([2, 6, 17, 31])
CORNER = np.array([665_000, -5_648_000, 240])
WKT = laspy.VLR("LASF_Projection", 2112, "OGC WKT", b'PROJCS["a grid",GEOGCS["a datum"]]\0')


def landscape(count=30_000, size=(150, 110), seed=0):
    """Rolling ground, with things standing on a fifth of it. The points come in no order."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, size, (count, 2)).T
    z = 0.1 * x + 2 * np.sin(y / 9) + rng.uniform(0, 3, count) * (np.sin(x / 2) * np.sin(y / 3) > 0.4)
    return np.c_[x, y, z] + CORNER


def write_survey(path, xyz, point_format=7, crs=WKT, scale=0.001, **dimensions):
    """Random bytes in every dimension that isn't given, an extra dimension, and records around the points."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.array([scale, scale, 0.001]), np.floor(xyz[0]) if len(xyz) else np.zeros(3)
    header.add_extra_dim(laspy.ExtraBytesParams("Deviation", np.uint16))
    header.vlrs.extend([*[crs] * bool(crs), laspy.VLR("a scanner", 7, "notes", b"\xff\0x")])
    dtype = header.point_format.dtype()
    noise = np.frombuffer(bytearray(np.random.default_rng(len(xyz)).bytes(len(xyz) * dtype.itemsize)), dtype)
    las = laspy.LasData(header, laspy.PackedPointRecord(noise, header.point_format))
    if point_format >= 6:
        las.evlrs, dimensions["scanner_channel"] = VLRList([laspy.VLR("a scanner", 8, "more", b"z" * 99)]), 0
    for name, values in {"intensity": las.intensity % 4, **dict(zip("xyz", xyz.T)), **dimensions}.items():
        las[name] = np.broadcast_to(values, len(xyz)).copy()
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


class Net(jt.Module):
    def __init__(self, channels):
        self.body, self.head = SparseResUNet(8, [8, 8], [8, 8], in_channels=channels), spnn.Linear(8, len(CLASSES))

    def execute(self, x):
        return self.head(self.body(x)[-1])


def exported(path, features=("ones", "height"), center=False, classes=CLASSES):
    """An untrained U-Net. Its norms are fitted to the landscape, so that it gives every class."""
    jt.set_global_seed(2)
    model = Net(count_channels(features))
    x = scan_sample(read_points(write_survey(path.with_suffix(".las"), landscape(9000, (80, 60)))), VOXEL, features)
    for norm in model.modules():
        norm.momentum = 1.0
    scores = model(x["input"]).values.numpy()
    model.head.bias.update(model.head.bias - jt.array(scores.mean(0)))
    survey.export(model, path, VOXEL, features, classes, center=center)
    path.with_suffix(".las").unlink()
    return model


def whole_pass(model, cloud, features=("ones", "height"), center=False):
    """Each point's class and its probability, from Jittor and one tensor."""
    sample = scan_sample(cloud.replace(labels=None), VOXEL, features, center)
    model.eval()
    with jt.no_grad():
        scores = model(sample["input"]).values.numpy()[sample["inverse"]].astype(np.float64)
    return CLASSES[scores.argmax(1)], 1 / np.exp(scores - scores.max(1, keepdims=True)).sum(1)


def agreement(path, wanted):
    assert len(np.unique(wanted)) > 2
    return np.mean(read_points(path).labels == wanted)

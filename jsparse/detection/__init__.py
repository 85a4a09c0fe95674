"""Boxes, heat maps and KITTI, for detectors on LiDAR. See docs/detection.md.

A box is `(x, y, z, length, width, height, heading)` about its centre. The length lies along the heading, which is in
radians from the x axis toward the y axis.
"""

from jsparse.detection.augment import BoxAugment, ObjectBank
from jsparse.detection.boxes import Scene, box_corners
from jsparse.detection.encoder import VoxelEncoder
from jsparse.detection.heat_loss import code_loss, focal_loss
from jsparse.detection.heat_maps import Detections, HeatMaps, HeatTargets, split_detections
from jsparse.detection.kitti import KITTI, collate_scenes
from jsparse.detection.kitti_calibration import Calibration, read_calibration
from jsparse.detection.kitti_labels import KittiObjects, read_labels, write_labels
from jsparse.detection.kitti_precision import average_precision
from jsparse.detection.overlap import iou_3d, iou_bev, nms, points_in_boxes

__all__ = [
    "iou_bev",
    "iou_3d",
    "nms",
    "points_in_boxes",
    "box_corners",
    "VoxelEncoder",
    "HeatMaps",
    "HeatTargets",
    "Detections",
    "split_detections",
    "focal_loss",
    "code_loss",
    "Scene",
    "BoxAugment",
    "ObjectBank",
    "collate_scenes",
    "KITTI",
    "KittiObjects",
    "Calibration",
    "read_labels",
    "write_labels",
    "read_calibration",
    "average_precision",
]

"""examples/detection/detect.py, through its command line."""

import re
import runpy

import numpy as np
from helpers import ROOT, needs_direct_binding, output_of

import jsparse
from jsparse.detection import iou_3d, points_in_boxes, read_calibration, read_labels, split_detections, write_labels

FOLDER = ROOT / "examples/detection"
CAR = np.array([8, 1, -1, 4, 1.7, 1.5, 0.5])
SMALL = "--width 0.05 --voxel_size 0.1 --limits 0 -6.4 -2 12.8 6.4 0 --classes Car --num_workers 0 --lr 0.02"

# Several commands in one process, since starting takes longer than any of them.
DRIVER = """
import sys
sys.path.insert(0, sys.argv[1])
import detect
for command in sys.argv[2:]:
    sys.argv[1:] = command.split()
    try:
        detect.main()
    except SystemExit as error:
        print("Refused:", error)
"""


def write_frames(root, training):
    """One with a car, one with no objects, and one with no points. All three are for validation."""
    streets, rng = runpy.run_path(str(FOLDER / "streets.py")), np.random.default_rng(0)
    car = np.c_[streets["car_points"](CAR, rng), np.zeros(200)]
    for folder in ("velodyne", "calib"):
        (root / folder).mkdir(parents=True)
    for frame, points, cars in (("car", car, [CAR]), ("none", car[:9] / 2, []), ("empty", car[:0], [])):
        np.float32(points).tofile(root / f"velodyne/{frame}.bin")
        (root / f"calib/{frame}.txt").write_text(streets["CALIBRATION"])
        objects = read_calibration(root / f"calib/{frame}.txt").to_objects(cars, ["Car"] * len(cars))
        write_labels(root / f"label_2/{frame}.txt", objects)
    (root / "train.txt").write_text("\n".join(training))
    (root / "val.txt").write_text("car\nnone\nempty\n")


@needs_direct_binding
def test_it_fits_a_car_predicts_and_resumes(tmp_path):
    write_frames(tmp_path / "kitti", ["car"])
    write_frames(tmp_path / "odd", ["none", "empty"])
    np.save(tmp_path / "bare.npy", np.ones((5, 3)))
    commands = (
        f"--train kitti {SMALL} --epochs 1 --repeat 120 --batch_size 1 --no_augment --int8",
        "--predict kitti/velodyne/car.bin",
        "--predict kitti/velodyne/empty.bin",
        "--predict bare.npy",
        "--export detector.safetensors",
        "--export checkpoints/detection.npz",
        f"--train odd {SMALL} --epochs 1 --repeat 1 --batch_size 1 --no-compile --save_path alone.npz --output alone",
        "--train odd --resume --epochs 2 --save_path alone.npz --output alone",
    )
    output = output_of("-W", "error:CenterPoint runs uncompiled", "-c", DRIVER, FOLDER, *commands, cwd=tmp_path)
    assert re.findall(r"Refused: (.*)", output) == [
        "Can't predict: bare.npy has no intensity, which the model needs.",
        "Can't export: --export checkpoints/detection.npz would replace the checkpoint: name another file.",
    ]
    assert re.search(r"Car at IoU 0.7: 3D (\S+)", output)[1] == "100.0" and "epoch 2/2" in output
    assert "Resuming from alone.npz after epoch 1" in output

    results = tmp_path / "predictions"
    [header, line] = (results / "car_boxes.csv").read_text().splitlines()
    assert line.startswith("Car,") and iou_3d([np.float64(line.split(",")[2:])], [CAR]).item() > 0.7
    assert (results / "empty_boxes.csv").read_text().splitlines() == [header]
    assert (results / "car_boxes.png").read_bytes().startswith(b"\x89PNG")
    assert read_labels(results / "kitti_results/car.txt").scores[0] > 0.3

    exported = jsparse.deploy.load(tmp_path / "detector.safetensors")
    points = np.fromfile(tmp_path / "kitti/velodyne/car.bin", np.float32).reshape(-1, 4)
    [found], [nothing] = (split_detections(exported(rows).values) for rows in (points, points[:0]))
    assert np.allclose(np.c_[found.scores, found.boxes], np.float64(line.split(",")[1:]), atol=0.01)
    assert len(found.boxes) == 1 and not len(nothing.boxes)
    [narrow] = split_detections(jsparse.deploy.load(results / "detector_int8.safetensors")(points).values)
    assert iou_3d(narrow.boxes, found.boxes).item() > 0.9


def test_the_demos_cars_hold_their_points():
    streets = runpy.run_path(str(FOLDER / "streets.py"))
    points, boxes = streets["street"](np.random.default_rng(0))
    grown = boxes + np.array([0, 0, 0, 0.01, 0.01, 0.01, 0])
    assert len(boxes) and np.bincount(points_in_boxes(points, grown).numpy() + 1)[1:].min() >= streets["CAR_POINTS"]

"""KITTI's files, folders and average precision."""

import numpy as np
import pytest

from jsparse.detection import (
    KITTI,
    BoxAugment,
    average_precision,
    points_in_boxes,
    read_calibration,
    read_labels,
    write_labels,
)

CALIBRATION = """P0: 1 0 0 0 0 1 0 0 0 0 1 0
P2: 700 0 600 0 0 700 180 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.25 1 0 0 -0.5
"""
LABELS = """Car 0.00 0 0.1 500 150 600 220 1.5 2 4 -3 1.5 20 0
DontCare -1 -1 -10 100 100 200 200 -1 -1 -1 -1000 -1000 -1000 -10
Van 0.25 2 0.1 700 150 800 220 2 2 5 4 1.5 30 -1.5707963
"""


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def same(a, b):
    return all(np.array_equal(left, right) for left, right in zip(a, b))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        lambda text: "\ufeff" + text.replace(" ", "\t").strip(),
    ],
    ids=["crlf", "cr", "blank", "bom-tabs"],
)
def test_files_as_people_save_them(tmp_path, change):
    clean, changed = (read_labels(written(tmp_path / "a.txt", text)) for text in (LABELS, change(LABELS)))
    assert same(clean, changed) and clean.names.tolist() == ["Car", "DontCare", "Van"] and clean.scores is None
    clean, changed = (
        read_calibration(written(tmp_path / "b.txt", text)) for text in (CALIBRATION, change(CALIBRATION))
    )
    assert same(vars(clean).values(), vars(changed).values())


@pytest.mark.parametrize(
    "reader, text, words",
    [
        (read_labels, "\n" + LABELS[:-12], "line 4: expected a name and 14 numbers"),
        (read_labels, LABELS.replace("0.25", "0,25"), "line 3: expected a number .*'0,25'"),
        (read_labels, LABELS.replace("-3", "nan"), "line 1: expected a finite number"),
        (read_labels, LABELS.replace("2 2 5", "2 -2 5"), "line 3: a Van can't have a negative size"),
        (read_labels, LABELS.replace("Car 0.00", "0 0.00"), "line 1: expected the name of a class"),
        (read_labels, LABELS.encode("utf-16"), "isn't UTF-8"),
        (read_calibration, CALIBRATION.replace("700 0 600", "700 600"), "line 2: P2 needs 12 numbers"),
        (read_calibration, CALIBRATION.replace("R0_rect", "R1_rect"), "no line that starts with R0_rect"),
        (read_calibration, CALIBRATION * 2, "line 6: P2 is given twice"),
        (read_calibration, CALIBRATION.replace("0 -1 0 0 0", "0 0 0 0 0"), "must be a rotation"),
    ],
)
def test_damage_is_named(tmp_path, reader, text, words):
    with pytest.raises(ValueError, match=f"7.txt.*{words}"):
        reader(written(tmp_path / "7.txt", text))


def test_boxes_between_the_frames(tmp_path):
    camera = read_calibration(written(tmp_path / "calib.txt", CALIBRATION))
    boxes = camera.to_boxes(labels := read_labels(written(tmp_path / "labels.txt", LABELS)))
    wanted = [[20.5, 3, -1, 4, 2, 1.5, -np.pi / 2], [0] * 7, [30.5, -4, -0.75, 5, 2, 2, 0]]
    assert np.allclose(boxes, wanted, atol=1e-7)
    write_labels(tmp_path / "results.txt", camera.to_objects(boxes[::2], ["Car", "Van"], [0.5, 1e-5]))
    results = read_labels(tmp_path / "results.txt")
    assert all(np.allclose(got, given[::2]) for got, given in zip(results[5:8], labels[5:8]))
    assert results.scores.tolist() == [0.5, 1e-5] and results.alpha[0] == pytest.approx(np.arctan2(3, 20))
    assert np.allclose(results.image_boxes[0], [600 - 700 * 5 / 19, 180, 600 - 700 / 21, 180 + 700 * 1.5 / 19])
    assert not camera.to_objects([[-9, 0, 0, 4, 2, 1, 0]], ["Car"]).image_boxes.any()

    for name in ("Fire truck", "Car\nCar", ""):
        with pytest.raises(ValueError, match=r"row 0: a name .* is one word"):
            write_labels(tmp_path / "results.txt", camera.to_objects(boxes[:1], [name]))
    assert same(read_labels(tmp_path / "results.txt"), results)


@pytest.fixture
def root(tmp_path):
    points = np.float32([[20, 3, -1, 0.5], [-20, 0, 0, 0.1], [5, 20, 0, 0.2]])
    for frame, sweep, labels in (("000000", points, LABELS), ("000001", points[:0], "\r\n")):
        written(tmp_path / f"training/velodyne/{frame}.bin", sweep.tobytes())
        written(tmp_path / f"training/label_2/{frame}.txt", labels)
        written(tmp_path / f"training/calib/{frame}.txt", CALIBRATION)
    written(tmp_path / "ImageSets/train.txt", "000001\r\n000000\r\n\r\n")
    return tmp_path


def test_the_data_set(root):
    [batch] = KITTI(root, batch_size=2, keep_numpy_array=True)
    assert batch["points"].tolist() == [[1, 20, 3, -1, 0.5]] and batch["batch_size"] == 2
    assert batch["labels"].tolist() == [0, -1] and batch["items"].tolist() == [1, 1] and batch["boxes"].shape == (2, 7)
    assert KITTI(root / "training", None, ["van"]).scene(0).labels.tolist() == [-1, 0]
    options = {"transform": BoxAugment(rotate=30), "batch_size": 1, "keep_numpy_array": True}
    alone, forked = ([batch["boxes"] for batch in KITTI(root, num_workers=n, **options)] for n in (0, 2))
    assert same(alone, forked) and not np.allclose(alone[1], batch["boxes"])

    (root / "training").rename(root / "testing")
    written(root / "test.txt", "000000")
    assert list(map(len, KITTI(root, "test").scene(0))) == [1, 0, 0]


def test_what_the_data_set_lacks_is_named(root):
    written(root / "val.txt", "000000\n000007\n")
    written(root / "training/velodyne/000001.bin", b"123")
    for call, words in (
        (lambda: KITTI(root / "ImageSets"), "there is no .*velodyne"),
        (lambda: KITTI(root, "trainval"), "needs a list of its frames"),
        (lambda: KITTI(root, "val"), "line 2: .* no sweep '000007'"),
        (lambda: KITTI(root).scene(0), "000001.bin is truncated"),
        (lambda: KITTI(root, classes="Car"), "a list of different names"),
    ):
        with pytest.raises((OSError, ValueError), match=words):
            call()


def line(x, name="Car", score="", pixels=50, occlusion=0, truncation=0, y=1.5, left=500):
    return f"{name} {truncation} {occlusion} 0 {left} 100 {left + 50} {100 + pixels} 1.5 2 4 {x} {y} 20 0 {score}\n"


@pytest.fixture
def score(tmp_path, device):
    def of_one_frame(labels, results, **options):
        labels, results = ([read_labels(written(tmp_path / "a.txt", "".join(lines)))] for lines in (labels, results))
        return pytest.approx(list(average_precision(labels, results, **options).values()), nan_ok=True)

    return of_one_frame


def test_precision_over_recall(score):
    cars = [line(10 * n) for n in range(80)]
    found = [line(10 * n, score=1 - n / 100) for n in range(80)]
    assert score(cars, found) == [100] * 3 and score(cars, found[:40]) == [50] * 3 and score(cars, []) == [0] * 3
    # Twenty false results rank after the 40th car. From there on precision is best at the end: 80 of 100.
    assert score(cars, found + [line(-10, score=0.605)] * 20) == [90] * 3
    assert score(cars[:2], [found[0], line(0, score=0.995), found[1]]) == [50 + 50 * 2 / 3] * 3
    assert score([], found) == [np.nan] * 3


def test_difficulties(score):
    for harder, wanted in (
        ({"pixels": 39}, [100, 50, 50]),
        ({"pixels": 24}, [100, 100, 100]),
        ({"occlusion": 1}, [100, 50, 50]),
        ({"occlusion": 2}, [100, 100, 50]),
        ({"truncation": 0.4}, [100, 100, 50]),
        ({"truncation": 0.6}, [100, 100, 100]),
    ):
        assert score([line(0), line(10, **harder)], [line(0, score=0.5)]) == wanted
        assert score([line(0), line(10, **harder)], [line(0, score=0.5), line(10, score=0.9)]) == [100] * 3


def test_which_results_are_false(score):
    right, extra, region = line(0, score=0.5), line(10, score=0.9, left=120), LABELS.splitlines(True)[1]
    assert score([line(0), line(10, "Van")], [right, extra]) == [100] * 3
    assert score([line(0), line(10, "Truck")], [right, extra]) == [50] * 3
    assert score([line(0), region], [right, extra]) == [100] * 3
    assert score([line(0), region], [right, extra], dont_care=False) == [50] * 3
    assert score([line(0), region], [right, line(10, score=0.9, left=170)]) == [50] * 3
    assert score([line(0)], [right, line(10, score=0.9, pixels=30)]) == [100, 50, 50]
    assert score([line(0)], [right, line(10, "Cyclist", 0.9)]) == [100] * 3
    people = [line(0, "Pedestrian"), line(10, "Person_sitting")]
    assert score(people, [line(1, "pedestrian", 0.5), line(10, "Pedestrian", 0.9)], name="Pedestrian") == [100] * 3


def test_metrics_and_thresholds(score):
    raised, shifted = [line(0, score=1, y=1)], [line(1, score=1)]
    assert score([line(0)], raised) == [0] * 3 and score([line(0)], raised, metric="bev") == [100] * 3
    assert score([line(0)], shifted) == [0] * 3 and score([line(0)], shifted, threshold=0.5) == [100] * 3
    with pytest.raises(ValueError, match="frame 0 have no scores"):
        score([line(0)], [line(0)])


def test_real_frames(data, tmp_path):
    """Labels that go to the LiDAR's frame and back through result files score 100, and their boxes hold points."""
    frames = KITTI(data / "kitti_object", None)
    labels, results, empty_cars = [], [], 0
    for index in range(len(frames.frames)):
        (points, boxes, classes), camera = frames.scene(index), frames.calibration(index)
        cars = boxes[classes == 0]
        empty_cars += len(set(range(len(cars))) - set(points_in_boxes(points, cars).tolist()))
        write_labels(tmp_path / "result.txt", camera.to_objects(cars, ["Car"] * len(cars), np.ones(len(cars))))
        labels.append(frames.objects(index))
        results.append(read_labels(tmp_path / "result.txt"))
    assert (sum(len(each.names) for each in results), empty_cars) == (316, 3)
    assert average_precision(labels, results, threshold=0.99) == {"easy": 100, "moderate": 100, "hard": 100}

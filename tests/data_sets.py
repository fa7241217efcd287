"""One small data set of frames, written in each format. A writer gives a mapping from paths to bytes."""

import io
import json

import numpy as np
from PIL import Image

from tests.drawing import encode, png
from tests.zips import make_zip, read_zip

WIDTH, HEIGHT = 200, 100
FRAMES = {  # corners, in pixels
    "a": [("gear", (20, 10, 60, 50)), ("hex nut", (100, 20, 200, 100))],
    "b": [("hex nut", (0, 0, 50, 25))],
    "c": [],
}
NAMES = ["gear", "hex nut"]


def frame(name="a", size=(WIDTH, HEIGHT), **options):
    return encode(Image.new("RGB", size, (ord(name[0]), 0, 0)), "JPEG", **options)


def images(folder=""):
    return {f"{folder}{name}.jpg": frame(name) for name in FRAMES}


def mask(*boxes, size=(48, 48), level=255):
    samples = np.zeros(size[::-1], np.uint8)
    for x0, y0, x1, y1 in boxes:
        samples[y0:y1, x0:x1] = level
    return encode(Image.fromarray(samples))


def read(files, **options):
    """Text is written as UTF-8, and any other value as JSON."""
    return read_zip(io.BytesIO(zipped(files)), **options)


def zipped(files):
    def as_bytes(value):
        if isinstance(value, bytes):
            return value
        return (value if isinstance(value, str) else json.dumps(value, indent=1)).encode()

    return make_zip({path: as_bytes(value) for path, value in files.items()})


def _sized(box, scale=None):
    x0, y0, x1, y1 = box
    across, down = (scale / WIDTH, scale / HEIGHT) if scale else (1, 1)
    return [x0 * across, y0 * down, (x1 - x0) * across, (y1 - y0) * down]


def _centred(box, scale=None):
    x, y, width, height = _sized(box, scale)
    return [x + width / 2, y + height / 2, width, height]


def coco():
    objects = [(id_, *each) for id_, some in enumerate(FRAMES.values()) for each in some]
    return {
        "categories": [{"id": 7 - at, "name": name} for at, name in enumerate([*NAMES, "unused"])],
        "images": [
            {"id": id_, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT}
            for id_, name in enumerate(FRAMES)
        ],
        "annotations": [
            {"id": id_, "image_id": image, "category_id": 7 - NAMES.index(label), "bbox": _sized(box)}
            for id_, (image, label, box) in enumerate(objects)
        ],
    }


def yolo(folder=""):
    return {
        f"{folder}{name}.txt": "".join(
            f"{NAMES.index(label)} {' '.join(map(str, _centred(box, 1)))}\n" for label, box in objects
        )
        for name, objects in FRAMES.items()
    }


def voc_file(objects, size=(WIDTH, HEIGHT)):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    return (
        f"<annotation><filename>old.jpg</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        + "".join(f"<object><name>{label}</name>{box.format(*at)}</object>" for label, at in objects)
        + "</annotation>"
    )


def voc(folder=""):
    return {f"{folder}{name}.xml": voc_file(objects) for name, objects in FRAMES.items()}


def _named(values):
    return dict(zip(("x", "y", "width", "height"), values, strict=True))


def create_ml():
    return [
        {
            "image": f"{name}.jpg",
            "annotations": [{"label": label, "coordinates": _named(_centred(box))} for label, box in objects],
        }
        for name, objects in FRAMES.items()
    ]


def _region(label, box):
    return _named(_sized(box, 100)) | {"rectanglelabels": [label]}


def label_studio():
    return [
        {
            "annotations": [
                {"result": [{"type": "rectanglelabels", "value": _region(*each)} for each in objects]},
                {"was_cancelled": True, "result": []},
            ],
            "data": {"image": f"/data/upload/3/0a1b2c3d-{name}.jpg"},
        }
        for name, objects in FRAMES.items()
    ]


def label_studio_short():
    return [
        {
            "image": f"/data/local-files/?d=parts%2F{name}.jpg",
            "annotation_id": 1,
            "label": [_region(*each) | {"original_width": WIDTH} for each in objects],
        }
        for name, objects in FRAMES.items()
    ]


def fiftyone():
    labels = {
        name: [{"label": NAMES.index(label), "bounding_box": _sized(box, 1)} for label, box in objects]
        for name, objects in FRAMES.items()
    }
    return {"classes": NAMES, "labels": labels}


def fiftyone_samples():
    def detections(objects):
        found = [{"label": label, "bounding_box": _sized(box, 1)} for label, box in objects]
        return {"_cls": "Detections", "detections": found}

    samples = [
        {"filepath": f"data/{name}.jpg", "guess": detections([]), "ground_truth": detections(objects)}
        for name, objects in FRAMES.items()
    ]
    return {"samples": samples}


def labelme():
    return {
        f"{name}.json": {
            "shapes": [{"label": label, "points": [box[2:], box[:2]]} for label, box in objects],
            "imagePath": f"{name}.jpg",
        }
        for name, objects in FRAMES.items()
    }


def mvtec():
    """A crack in the top left quarter of each defective image."""
    return {
        **{f"plate/train/good/00{n}.png": png("circle", n, 480) for n in range(3)},
        "plate/test/good/000.png": png("circle", 7, 480),
        "plate/test/crack/000.png": png("cross", 0, 480),
        "plate/ground_truth/crack/000_mask.png": mask((0, 0, 24, 24)),
        "plate/license.txt": b"",
    }


def kaggle():
    return {
        "train_images/a1.png": png("circle", 1, 48),
        "train_images/a2.png": png("cross", 1, 48),
        "test_images/b1.png": png("circle", 2, 48),
        "train.csv": b"image_id,label\na1,circle\na2,cross\n",
        "test.csv": b"image_id,label\nb1,\n",
        "sample_submission.csv": b"image_id,label\nb1,cross\n",
    }

"""How well objects are found and named from about ten frames: python -m benchmarks.scenes SET...

Each SET holds support/ and query/, with a COCO file in each. Without any, it draws trays of parts.
"""

import argparse
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.serving import show
from fewsight import Classifier, Frame
from fewsight.datasets.folders import read_folder
from fewsight_service.example.tray import tray

_FRAMES, _BOXES = 10, 5


def read(folder: Path) -> list[Frame]:
    return [
        Frame(entry.read(), [vars(each) for each in entry.objects or ()])
        for entry in read_folder(folder).entries
    ]


def drawn(name: str, count: int) -> list[Frame]:
    """Trays with up to six parts, from 3% of the frame's width to all of it."""
    frames = []
    for number in range(count):
        rng = random.Random(seed := f"{name} {number}")
        data, objects = tray(
            seed, sorted((0.03 ** rng.random() for _ in range(rng.randint(1, 6))), reverse=True)
        )
        frames.append(Frame(data, [vars(each) for each in objects]))
    return frames


def first_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Take the first ten, and then those that bring a class up to five boxes."""
    taken, boxes = list[Frame](), Counter[str]()
    for frame in frames:
        labels = [each["label"] for each in frame.objects]
        if len(taken) < _FRAMES or any(boxes[label] < _BOXES for label in labels):
            taken.append(frame)
            boxes.update(labels)
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="*")
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    sets = {each.resolve().name: (read(each / "support"), read(each / "query")) for each in arguments.sets}
    rows = []
    for name, (frames, queries) in (sets or {"trays": (drawn("support", 40), drawn("query", 40))}).items():
        support = first_frames(frames)
        classifier = Classifier.from_frames(
            support, holdout=queries, checkpoint=arguments.checkpoint, device=arguments.device
        )
        scores = classifier.evaluate()
        shares = (scores.ap50, scores.mean_ap50, scores.missed, scores.false_alarms, scores.unknown)
        rows.append(
            [
                name,
                f"{len(support)}, {len(classifier.support)}",
                *(f"{100 * (share or 0):.1f}" for share in shares),
                f"{scores.counting_error:.2f} of {(scores.objects or 0) / scores.images:.1f}",
                ", ".join(f"{each.label} {100 * (each.ap50 or 0):.0f}" for each in scores.classes),
            ]
        )
    columns = [
        "AP50 of any object",
        "Mean AP50",
        "Not found",
        "Found, not marked",
        "Unknown",
        "Counting error",
    ]
    show(["Set", "Frames, boxes", *columns, "AP50 of each class"], rows)


if __name__ == "__main__":
    main()

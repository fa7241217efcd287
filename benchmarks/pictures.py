"""What it costs a query to be seen as its stored picture: python -m benchmarks.pictures PHOTO..."""

import io
import sys
import time
import timeit
from functools import partial
from statistics import median

from PIL import Image

from fewsight.images import Decoder

_FILES = {
    "JPEG, 224 × 224": ("JPEG", "RGB", (224, 224)),
    "PNG, 224 × 224": ("PNG", "RGB", (224, 224)),
    "JPEG, 1024 × 768": ("JPEG", "RGB", (1024, 768)),
    "grey JPEG, 1024 × 768": ("JPEG", "L", (1024, 768)),
}


def main(paths):
    decoder, photos = Decoder(), [Image.open(path).convert("RGB") for path in paths]
    print("Milliseconds of one core, as the median over the photos of the best of five runs.\n")
    print("| File | Decoding | As its picture | Picture, KB |\n| --- | --- | --- | --- |")
    for name, (file_format, mode, shape) in _FILES.items():
        files = []
        for photo in photos:
            photo.resize(shape).convert(mode).save(file := io.BytesIO(), file_format, quality=90)
            files.append(file.getvalue())
        times = (
            median(_best(partial(call, data)) for data in files)
            for call in (decoder.decode, decoder.as_stored)
        )
        size = median(len(decoder.picture(data)) for data in files)
        print(f"| {name} | " + " | ".join(f"{1000 * each:.1f}" for each in times) + f" | {size / 1000:.0f} |")


def _best(call):
    return min(timeit.repeat(call, timer=time.thread_time, number=1, repeat=5))


if __name__ == "__main__":
    main(sys.argv[1:])

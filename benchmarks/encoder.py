"""The encoders alone, on seeded random weights: PYTHONPATH=core python -m benchmarks.encoder --device cuda

On CUDA it needs only torch and NumPy, and no network. The CPU's tuned path also needs the project installed.
Times include the copies to the device and back, but not the near-duplicate hash. The paths are timed in turns, and
each figure is the best of three. The first encoder's reference takes one image at a time, so on CUDA a ratio to it
includes the gain from batching.
"""

import argparse
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.encoder import Encoder, find_device, make_encoder
from fewsight.encoder.base import Streaming
from tests.cuda.seeded import PUBLISHED, EncoderWeights, pictures, second_encoder, without_hashes

ROUNDS = 3
REFERENCE_IMAGES = 256  # at most, in its stream: it is slow, and steady
SECOND = "siglip2-base"

Embed = Callable[[list], Tensor]


def contestants(name: str, device: torch.device) -> list[tuple[Streaming, Embed]]:
    """The reference, and the tuned path."""
    if name == "second":
        encoders = [second_encoder(PUBLISHED[SECOND], device, precision) for precision in ("float32", None)]
        return [(each, lambda batch, each=each: each.embed(batch).cpu()) for each in encoders]
    weights = EncoderWeights.of(PUBLISHED[name])
    encoders = [Encoder(weights, device), make_encoder(weights, device)]
    return [(each, lambda batch, each=each: each.encode(batch).to("cpu").embeddings) for each in encoders]


def embedded(encoder: Streaming, embed: Embed, pixels: list) -> Tensor:
    return torch.cat(list(encoder.stream(embed, pixels)))


def seconds(encoder: Streaming, embed: Embed, pixels: list) -> tuple[float, float]:
    """For an image in a long stream, and for one alone."""
    began = time.perf_counter()
    embedded(encoder, embed, pixels)
    streamed, alone = time.perf_counter(), pixels[:16]
    for image in alone:
        embed([image])
    return (streamed - began) / len(pixels), (time.perf_counter() - streamed) / len(alone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    models = [*PUBLISHED, "second"]
    parser.add_argument(
        "--models",
        nargs="+",
        choices=models,
        default=models,
        help=f"`second` is {SECOND} as the second encoder.",
    )
    parser.add_argument(
        "--images", type=int, help="In a stream: 2,048 on CUDA and 16 on the CPU, unless given."
    )
    arguments = parser.parse_args()
    device = find_device(arguments.device)
    count = arguments.images or (2048 if device.type == "cuda" else 16)

    print(
        torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        "with torch",
        torch.__version__,
    )
    print("\n| Model | Path | Images/s | One image, ms | Least cosine to float32 |\n" + "| --- " * 5 + "|")
    for name in arguments.models:
        distinct = pictures(32, PUBLISHED[SECOND if name == "second" else name].image_size)
        pixels = [distinct[at % len(distinct)] for at in range(count)]
        paths = contestants(name, device)
        embeddings = [embedded(*path, pixels[:32]).float() for path in paths]
        streams = list(zip(paths, (pixels[:REFERENCE_IMAGES], pixels), strict=True))
        rounds = torch.tensor([[seconds(*path, its) for path, its in streams] for _ in range(ROUNDS)])
        for (encoder, _), its, (streamed, alone) in zip(paths, embeddings, rounds.amin(0), strict=True):
            cosine = F.cosine_similarity(its, embeddings[0]).min()
            print(f"| {name} | {encoder.path} | {1 / streamed:,.1f} | {1000 * alone:.1f} | {cosine:.4f} |")


if __name__ == "__main__":
    with without_hashes():
        main()

"""The encoder alone, on seeded random weights: PYTHONPATH=core python -m benchmarks.encoder --device cuda

On CUDA it needs only torch and NumPy, and no network. The CPU's tuned path also needs the project installed.
Times include the copies to the device and back, but not the near-duplicate hash. The paths are timed in turns, and
each figure is the best of three.
"""

import argparse
import time

import torch
import torch.nn.functional as F

from fewsight.encoder import Encoder, find_device, make_encoder
from fewsight.encoder.features import Features
from tests.cuda.seeded import PUBLISHED, EncoderWeights, pictures, without_hashes

ROUNDS = 3


def encoded(encoder: Encoder, pixels: list) -> Features:
    return Features.join(list(encoder.stream(lambda batch: encoder.encode(batch).to("cpu"), pixels)))


def seconds(encoder: Encoder, pixels: list) -> tuple[float, float]:
    """For an image in a long stream, and for one alone."""
    began = time.perf_counter()
    encoded(encoder, pixels)
    streamed, alone = time.perf_counter(), pixels[:16]
    for image in alone:
        encoder.encode([image]).to("cpu")
    return (streamed - began) / len(pixels), (time.perf_counter() - streamed) / len(alone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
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
        weights, distinct = EncoderWeights.of(PUBLISHED[name]), pictures(32, PUBLISHED[name].image_size)
        pixels = [distinct[at % len(distinct)] for at in range(count)]
        encoders = Encoder(weights, device), make_encoder(weights, device)
        embeddings = [encoded(encoder, pixels[:32]).embeddings.float() for encoder in encoders]
        rounds = torch.tensor([[seconds(encoder, pixels) for encoder in encoders] for _ in range(ROUNDS)])
        for encoder, its, (streamed, alone) in zip(encoders, embeddings, rounds.amin(0), strict=True):
            cosine = F.cosine_similarity(its, embeddings[0]).min()
            print(f"| {name} | {encoder.path} | {1 / streamed:,.1f} | {1000 * alone:.1f} | {cosine:.4f} |")


if __name__ == "__main__":
    with without_hashes():
        main()

"""How far answers move between processors: python -m benchmarks.rounding ../shared/data/wild/*

Another processor's float32 kernels round their last bit otherwise, and int8 activations magnify that. Here the second
"processor" is this one, with each position embedding moved to the next float. Each set has `support` and `query`.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F

from fewsight.encoder import make_encoder
from fewsight.encoder.features import Features
from fewsight.images import Decoder
from fewsight.model import Model
from fewsight.model.checkpoint import load_checkpoint
from fewsight.results import Options, Prediction

SHOTS, QUERIES = 5, 4  # of each class


def load(checkpoint: str, *, nudged: bool) -> Model:
    network = load_checkpoint(checkpoint)
    if nudged:
        network.backbone.positions.nextafter_(torch.tensor(torch.inf))
    return Model(network, make_encoder(network, torch.device("cpu")))


def embed(models: list[Model], folder: Path, count: int) -> tuple[list[str], list[Features]]:
    paths = [path for label in sorted(folder.iterdir()) for path in sorted(label.iterdir())[:count]]
    pixels = [Decoder().pixels(path.read_bytes(), models[0].encoder.size) for path in paths]
    return [path.parent.name for path in paths], [Features.join(list(each.embed(pixels))) for each in models]


def answer(model: Model, labels: list[str], support: Features, queries: Features) -> list[Prediction]:
    state = model.fit(support.embeddings, labels, support.dct_hashes)
    return model.predict(state, queries, support.patches.__getitem__, Options())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--checkpoint", default="default")
    arguments = parser.parse_args()
    models = [load(arguments.checkpoint, nudged=nudged) for nudged in (False, True)]
    cosines, first, others = [], [], {"The queries": [], "The queries and the support": []}
    for folder in filter(Path.is_dir, arguments.sets):
        labels, supports = embed(models, folder / "support", SHOTS)
        _, queries = embed(models, folder / "query", QUERIES)
        cosines += F.cosine_similarity(*(each.embeddings.float() for each in queries)).tolist()
        first += answer(models[0], labels, supports[0], queries[0])
        for answers, support in zip(others.values(), supports, strict=True):
            answers += answer(models[0], labels, support, queries[1])

    print(
        f"{len(first)} queries, whose embeddings have a mean cosine of {sum(cosines) / len(cosines):.4f}.\n"
    )
    print(
        "| Encoded elsewhere | Labels changed | Confidence: median, largest | Familiarity |\n"
        + "| --- " * 4
        + "|"
    )
    for name, answers in others.items():
        pairs = list(zip(first, answers, strict=True))
        moves = torch.tensor([[a.confidence - b.confidence, a.familiarity - b.familiarity] for a, b in pairs])
        cells = (f"{each.median():.3f}, {each.max():.2f}" for each in moves.abs().T)
        print(f"| {name} | {sum(a.label != b.label for a, b in pairs)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

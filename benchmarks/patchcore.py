"""anomalib's PatchCore, as it comes, on the draws of `fewsight-train inspection`: python -m benchmarks.patchcore SET...

It needs an environment of its own, with `pip install . anomalib`, and downloads a Wide ResNet-50.
"""

import argparse
import functools
from pathlib import Path

import torch
from anomalib.models import Patchcore
from torchvision.transforms.v2.functional import to_dtype, to_image

from fewsight.images import Decoder
from fewsight_training.data.folders import read_classes
from fewsight_training.evaluation.inspection import GOOD, draw
from fewsight_training.evaluation.measures import auroc, over_episodes


class Remembering(torch.nn.Module):
    """Runs the network once for each picture, which the draws share."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.of = functools.cache(lambda pixels: network.eval()(pixels))

    def forward(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.of(pixels)


@torch.no_grad()
def aurocs(folder: Path, draws: int) -> list[float]:
    entries = [entry for each in read_classes(folder / "test").classes.values() for entry in each]
    patchcore = Patchcore()
    model, transform = patchcore.model, patchcore.pre_processor.transform
    model.feature_extractor = Remembering(model.feature_extractor)
    pictures = [
        transform(to_dtype(to_image(Decoder().decode(entry.read())), scale=True))[None] for entry in entries
    ]
    found = []
    for seed in range(draws):
        torch.manual_seed(seed)
        support, queries = draw(entries, seed)
        for place in support:
            if entries[place].label == GOOD:
                model.train()(pictures[place])
        model.subsample_embedding(patchcore.coreset_sampling_ratio)
        scores = torch.cat([model.eval()(pictures[place]).pred_score for place in queries])
        found.append(auroc(scores, torch.tensor([entries[at].label != GOOD for at in queries])).value / 100)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    for folder in arguments.sets:
        measure = over_episodes(aurocs(folder, arguments.draws))
        print(f"{folder.name}: AUROC {measure.value:.1f} ± {measure.interval or 0:.1f}", flush=True)


if __name__ == "__main__":
    main()

"""Both papers and their ablations on CIFAR-FS with Conv-4: python -m benchmarks.papers CIFAR100 SPLITS

CIFAR100 holds a folder for each class. Run it again to resume.
"""

import argparse
from pathlib import Path

from fewsight_training.data.folders import Source, read_split
from fewsight_training.data.sampler import Shape
from fewsight_training.evaluation.scoreboard import Protocol, score_checkpoint
from fewsight_training.recipe import load_recipe
from fewsight_training.runner.run import run_stage
from fewsight_training.runner.world import join_world

# An ablation keeps the pretrained backbone, so that the data is embedded once for all of them.
FROZEN = ["icrl.backbone_rate=0", "icrl.augment=[]"]
MEAN, PLAIN = (
    'model.airn.variant="mean"',
    ["model.extractor.bilinear=false", "model.extractor.attention=false"],
)

ICRL = {
    "ICRL-Net": [],
    "ICRL-Net, frozen backbone": FROZEN,
    "… AIRN alone": [*FROZEN, *PLAIN],
    "… similarity weights alone": [*FROZEN, *PLAIN, 'model.airn.variant="similarity"'],
    "… attention weights alone": [*FROZEN, *PLAIN, 'model.airn.variant="attention"'],
    "… without AIRN": [*FROZEN, MEAN],
    "… average pooling": [*FROZEN, "model.extractor.attention=false"],
    "… no 1×1 layers": [*FROZEN, "model.extractor.bilinear=false"],
    "… L_cls alone": [*FROZEN, "icrl.intra=0", "icrl.inter=0"],
}
IPN = {
    "IPN": [],
    "IPN without context": ["model.ccmnet.context=false"],
    "IPN without the skip link": ["model.ccmnet.skip_link=false"],
}
SHAPES = {f"{shot}-shot": Shape(shot=(shot, shot)) for shot in (1, 5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("splits", type=Path)
    parser.add_argument("--recipe", default="conv4-cifar-fs")
    parser.add_argument("--out", type=Path, default=Path("runs/papers"))
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    test = read_split(Source(path=arguments.data, splits=arguments.splits), "test")

    def train(stage: str, folder: str, overrides: list[str], init: str | None) -> str:
        recipe = load_recipe(arguments.recipe, overrides).rooted(arguments.data, arguments.splits)
        with join_world(arguments.device) as world:
            return str(run_stage(stage, recipe, arguments.out / folder, init, world))

    def report(checkpoint: str, tau0: float, rows: dict[str, str]) -> None:
        """`rows` maps titles to measures."""
        protocol = Protocol(episodes=600, seed=0, tau0=tau0)
        board = score_checkpoint(
            checkpoint, [test], SHAPES, protocol, device=arguments.device, reference=False
        )
        for title, measure in rows.items():
            cells = (board.results[kind][test.name][measure] for kind in SHAPES)
            print(
                f"| {title} |", *(f"{cell.value:.1f} ± {cell.interval:.1f} |" for cell in cells), flush=True
            )

    print("| 5-way | 1-shot | 5-shot |\n| --- | --- | --- |")
    pretrained = train("pretrain", ".", [], None)
    report(
        pretrained, 1, {"Mean prototypes": "mean prototypes", "Logistic regression": "logistic regression"}
    )
    for number, (title, overrides) in enumerate(ICRL.items()):
        rows = {title: "icrl"} | ({} if overrides else {"ICRL-Net, transductive": "icrl, transductive"})
        report(train("icrl", f"icrl-{number}", overrides, pretrained), 1, rows)
    for number, (title, overrides) in enumerate(IPN.items()):
        checkpoint = train("ipn", f"ipn-{number}", overrides, pretrained)
        rows = {title: "ipn"} | (
            {} if overrides else {"IPN without the local stage": "ipn, global stage only"}
        )
        report(checkpoint, 1.5, rows)


if __name__ == "__main__":
    main()

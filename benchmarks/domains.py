"""What the heads gain on a domain that they never saw: python -m benchmarks.domains DATA

Each set is scored with heads that were trained without it, in any look. Choose a recipe with `--split val`.
Run it again to resume.
"""

import argparse
from pathlib import Path
from statistics import fmean

from fewsight_training.data.folders import read_classes
from fewsight_training.evaluation.evaluate import SUITE
from fewsight_training.evaluation.scoreboard import Protocol, score_checkpoint
from fewsight_training.recipe import Recipe, load_recipe
from fewsight_training.runner.run import run_stage
from fewsight_training.runner.world import join_world

SHAPES = {kind: SUITE[kind] for kind in ("1-shot", "5-shot", "5-shot, 2 wrong")}


def trained_without(domain: Path, recipe: Recipe, out: Path, device: str) -> Path:
    """Domains that the recipe doesn't use share one run."""
    others = tuple(source for source in recipe.data if source.path != domain)
    folder = out / ("whole" if others == recipe.data else f"without-{domain.name}")
    with join_world(device) as world:
        return run_stage("icrl", recipe.model_copy(update={"data": others}), folder, None, world)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--split", default="test")
    parser.add_argument("--episodes", type=int, default=600)
    parser.add_argument("--out", type=Path, default=Path("runs/domains"))
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    recipe = load_recipe(arguments.recipe).rooted(arguments.data, None)
    protocol = Protocol(episodes=arguments.episodes, seed=0, tau0=1.5)

    def row(title: str, gains: list[float]) -> None:
        print(f"| {title} |", *(f"{gain:+.1f} |" for gain in gains), flush=True)

    print("| Points over mean prototypes |", *(f"{kind} |" for kind in SHAPES))
    print("|" + " --- |" * (1 + len(SHAPES)))
    table = []
    for folder in sorted(arguments.data.glob(f"*/{arguments.split}")):
        out = arguments.out / Path(arguments.recipe).stem
        checkpoint, data = trained_without(folder.parent, recipe, out, arguments.device), read_classes(folder)
        board = score_checkpoint(
            str(checkpoint), [data], SHAPES, protocol, device=arguments.device, reference=False
        )
        scores = [board.results[kind][data.name] for kind in SHAPES]
        table.append([each["icrl"].value - each["mean prototypes"].value for each in scores])
        row(folder.parent.name, table[-1])
    row("mean", list(map(fmean, zip(*table, strict=True))))


if __name__ == "__main__":
    main()

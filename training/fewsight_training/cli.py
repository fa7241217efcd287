"""`fewsight-train`. The commands import PyTorch only once they run, so that `--help` is quick."""

import math
import sys
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fewsight.errors import FewsightError
from fewsight.system import disable_native_jit

if TYPE_CHECKING:
    from fewsight_training.evaluation.scoreboard import Scoreboard
    from fewsight_training.runner.run import StageName

app = typer.Typer(
    help="Train and evaluate Fewsight checkpoints, on folders of class folders.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[Path | None, typer.Option(dir_okay=False, help="Also write the scores here.")]
Splits = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="A JSON file that lists the train, val and test classes."),
]


def _add_stage(name: "StageName", summary: str) -> None:
    @app.command(name, help=f"{summary} Run it again to resume.")
    def stage(
        recipe: Annotated[str, typer.Argument(help="A TOML file, or the name of a shipped recipe.")],
        data: Annotated[
            Path,
            typer.Option(
                exists=True, file_okay=False, help="Holds train/ and val/; with --splits, the classes."
            ),
        ],
        splits: Splits = None,
        out: Annotated[
            Path | None, typer.Option(help="The run's folder.", show_default="runs/RECIPE")
        ] = None,
        init: Annotated[
            str | None,
            typer.Option(help="The checkpoint to start from.", show_default="the previous stage's"),
        ] = None,
        overrides: Annotated[
            list[str] | None,
            typer.Option("--set", help="A line of TOML over the recipe, such as icrl.steps=500."),
        ] = None,
        device: Device = "auto",
    ) -> None:
        from fewsight_training.recipe import load_recipe
        from fewsight_training.runner.run import run_stage
        from fewsight_training.runner.world import join_world

        loaded = load_recipe(recipe, overrides or ()).rooted(data, splits)
        with join_world(device) as world:
            checkpoint = run_stage(name, loaded, out or Path("runs", Path(recipe).stem), init, world)
            if world.leads:
                print(checkpoint)


_add_stage("pretrain", "Pretrain a Conv-4, ResNet-12 or WRN-28-10 on the base classes.")
_add_stage("icrl", "Meta-train ICRL-Net: the extractor, AIRN and the cosine classifier.")
_add_stage("ipn", "Add IPN's CCMNet to a checkpoint, and train it over frozen features.")
_add_stage("lone", "Teach a checkpoint how sure to be when every class has one image.")


@app.command()
def evaluate(
    checkpoint: Annotated[str, typer.Argument(help="fast, default, accurate, or a file.")],
    data: Annotated[
        list[Path], typer.Argument(exists=True, file_okay=False, help="Folders of class folders.")
    ],
    splits: Splits = None,
    split: Annotated[
        Literal["train", "val", "test"], typer.Option(help="Which of --splits to score.")
    ] = "test",
    way: Annotated[int, typer.Option(min=1)] = 5,
    shot: Annotated[list[int], typer.Option(min=1, help="Repeat it for several tables.")] = [1, 5],  # noqa: B006
    queries: Annotated[int, typer.Option(min=1, help="For each class, at most.")] = 15,
    wrong: Annotated[int, typer.Option(min=0, help="Wrongly labelled images among each class's shots.")] = 0,
    strangers: Annotated[int, typer.Option(min=0, help="Queries from a class that the episode lacks.")] = 0,
    dirichlet: Annotated[
        float | None, typer.Option(min=0.01, help="Unbalances the queries; 2 is usual.")
    ] = None,
    suite: Annotated[
        bool, typer.Option("--suite", help="The standard kinds of episode, instead of these.")
    ] = False,
    workflow: Annotated[
        int,
        typer.Option(
            min=0, help="Also score labelling, the promises, look-alikes and drift, on so many draws."
        ),
    ] = 0,
    episodes: Annotated[int, typer.Option(min=1)] = 600,
    tau0: Annotated[float, typer.Option(min=1, help="1 turns the local stage off.")] = 1.5,
    seed: int = 0,
    reference: Annotated[bool, typer.Option("--reference", help="Encode in float32, not as served.")] = False,
    device: Device = "auto",
    json: Json = None,
) -> None:
    """Score a checkpoint and the baselines on the same episodes, through the path that serves it."""
    from fewsight_training.data.folders import Source, read_classes, read_split
    from fewsight_training.data.sampler import Shape
    from fewsight_training.evaluation.evaluate import SUITE
    from fewsight_training.evaluation.scoreboard import Protocol, score_checkpoint

    if 2 * wrong >= min(shot):
        raise FewsightError(f"{wrong} wrong labels are no minority of {min(shot)} shots; set --shot.")
    shapes = {
        f"{way}-way {k}-shot": Shape(
            way=(way, way),
            shot=(k, k),
            queries=queries,
            wrong=(wrong, wrong),
            strangers=strangers,
            dirichlet=dirichlet,
        )
        for k in shot
    }
    sets = [
        read_split(Source(path=path, splits=splits), split) if splits else read_classes(path) for path in data
    ]
    for data_set, shape in product(sets, [SUITE["1-shot"]] if suite else shapes.values()):
        shape.check(data_set)
    protocol = Protocol(episodes=episodes, seed=seed, tau0=tau0)
    board = score_checkpoint(
        checkpoint,
        sets,
        SUITE if suite else shapes,
        protocol,
        device=device,
        reference=reference,
        workflow=workflow,
    )
    _show(board, json)


@app.command()
def wild(
    checkpoint: Annotated[str, typer.Argument(help="fast, default, accurate, or a file.")],
    data: Annotated[
        list[Path],
        typer.Argument(exists=True, file_okay=False, help="Each holds support/CLASS/ and query/CLASS/."),
    ],
    shot: Annotated[list[int], typer.Option(min=1, help="Repeat it for several tables.")] = [1, 5, 25],  # noqa: B006
    draws: Annotated[
        int, typer.Option(min=1, help="Supports of one image a class; larger ones get fewer.")
    ] = 48,
    device: Device = "auto",
    json: Json = None,
) -> None:
    """Score episodes of all of a set's classes, with their names as words and without."""
    from fewsight_training.evaluation.scoreboard import score_wild

    _show(score_wild(checkpoint, data, {k: math.ceil(draws / k**0.75) for k in shot}, device=device), json)


@app.command()
def inspection(
    checkpoint: Annotated[str, typer.Argument(help="fast, default, accurate, or a file.")],
    data: Annotated[
        list[Path],
        typer.Argument(exists=True, file_okay=False, help="Each holds SPLIT/good/ and SPLIT/DEFECT/."),
    ],
    split: Annotated[Literal["val", "test"], typer.Option(help="Which folder to score.")] = "test",
    draws: Annotated[int, typer.Option(min=1, help="How many supports to draw.")] = 10,
    high: Annotated[bool, typer.Option(help="Also score high detail.")] = True,
    device: Device = "auto",
    json: Json = None,
) -> None:
    """Score episodes with a normal class, beside the whole-image answer and a nearest-patch baseline."""
    from fewsight_training.evaluation.scoreboard import score_inspection

    _show(
        score_inspection(
            checkpoint, data, split, draws, ["standard", "high"] if high else ["standard"], device=device
        ),
        json,
    )


def _show(board: "Scoreboard", json: Path | None) -> None:
    print(board.markdown())
    if json:
        json.parent.mkdir(parents=True, exist_ok=True)
        json.write_text(board.model_dump_json(indent=1))


def main() -> None:
    disable_native_jit()
    try:
        app()
    except (FewsightError, OSError) as error:
        sys.exit(f"fewsight-train: {error}")

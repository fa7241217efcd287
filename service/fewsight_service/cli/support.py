"""What the commands share: their options, and learning the support."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Unpack

import typer

from fewsight.datasets.listing import Entry, Listing, parse_box
from fewsight.errors import FewsightError
from fewsight.results import NORMAL_SHARE, UNKNOWN_BELOW, Box, Detail, Method
from fewsight_service.cli.output import progress_bar, warn

if TYPE_CHECKING:
    from fewsight import Classifier
    from fewsight.library import FitKeywords

Support = Annotated[
    Path,
    typer.Argument(help="A folder or a zip of class folders, or of frames with boxes.", show_default=False),
]
OptionalSupport = Annotated[
    Path | None,
    typer.Argument(help="A folder or a zip of class folders. --describe can do without.", show_default=False),
]
NoSupport = Annotated[
    bool, typer.Option("--no-support", help="SUPPORT is left out: --describe gives every class.")
]
Words = Annotated[
    bool | None,
    typer.Option(
        help="Describe each class that has no description by its label.",
        show_default="an export's own, or off",
    ),
]
Describe = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LABEL=TEXT",
        help="What a class looks like; it needs no images. Repeat it for each. With --words, LABEL alone will do.",
        show_default=False,
    ),
]
Format = Annotated[Literal["table", "csv", "jsonl"], typer.Option(help="What to print.")]
Checkpoint = Annotated[
    str, typer.Option(envvar="FEWSIGHT_CHECKPOINT", help="default, fast, accurate, or a path.")
]
Device = Annotated[str, typer.Option(envvar="FEWSIGHT_DEVICE", help="auto, cpu, cuda or cuda:N.")]
ZipEncoding = Annotated[
    str | None, typer.Option(help="Of the names in a zip, if not UTF-8: cp850, cp932, ...")
]
Normal = Annotated[
    str | None,
    typer.Option(help="The class in which nothing is wrong; the others are defects.", show_default=False),
]
DetailOption = Annotated[
    Detail | None, typer.Option(help="How finely to look, with --normal.", show_default="standard")
]
NormalShare = Annotated[
    float | None,
    typer.Option(
        help="The share of parts that are expected to be good, with --normal.",
        show_default=f"an export's own, or {NORMAL_SHARE}",
    ),
]
Boxes = Annotated[
    Path | None,
    typer.Option(
        help='Where the defects or the objects are, as JSON: {"crack/1.png": [[x0, y0, x1, y1]]}.',
        show_default=False,
    ),
]
Crop = Annotated[
    str | None,
    typer.Option(
        metavar="X0,Y0,X1,Y1",
        help="The only part of every image to look at, in fractions.",
        show_default=False,
    ),
]
MinScore = Annotated[float, typer.Option(help="Leave out the objects that are less likely to be one.")]
MethodOption = Annotated[
    Method | None, typer.Option(help="ICRL-Net or IPN.", show_default="an export's own, or icrl")
]
Tau0 = Annotated[float, typer.Option(help="The local stage decides under this reliability; 1 turns it off.")]
UnknownBelow = Annotated[
    float | None,
    typer.Option(
        help="About the share of known images that are flagged unknown.",
        show_default=f"an episode's or an export's own, or {UNKNOWN_BELOW}",
    ),
]
Rejects = Annotated[
    Path | None, typer.Option(help="A folder or a zip of what is none of the classes.", show_default=False)
]
Pool = Annotated[
    Path | None, typer.Option(help="Unlabelled images that refine the classes.", show_default=False)
]
Labels = Annotated[
    Path | None,
    typer.Option(help="A CSV or JSON file that gives SUPPORT's images their labels.", show_default=False),
]
Classes = Annotated[
    list[str] | None, typer.Option(help="Only this class competes. Repeat it for each.", show_default=False)
]
Heatmaps = Annotated[
    Path | None,
    typer.Option(help="A folder for each image with its heat map drawn on it.", show_default=False),
]


def descriptions_of(described: list[str] | None, support: Path | None) -> dict[str, str]:
    """From each `--describe`."""
    if not (support or described):
        raise FewsightError("Give SUPPORT, or --describe each class.")
    return {label: text for label, _, text in (each.partition("=") for each in described or ())}


def box_of(text: str | None) -> Box | None:
    return None if text is None else parse_box(text)


def learn(
    support: Path | None,
    zip_encoding: str | None,
    labels: Path | None,
    boxes_file: Path | None,
    stack: ExitStack,
    **options: "Unpack[FitKeywords]",
) -> tuple["Classifier", list[Entry], bool]:
    """The classifier, the support's files, and whether all could be read. Warnings go to standard error."""
    from fewsight.datasets.sources import open_listing

    options["boxes"] = _read_boxes(boxes_file) if boxes_file else None
    if support:
        listing = stack.enter_context(
            open_listing(support, labelled=True, zip_encoding=zip_encoding, labels=labels)
        )
    elif labels:
        raise FewsightError("--labels needs SUPPORT.")
    else:
        listing = Listing([], [])
    from fewsight.library import Classifier  # only now: a mistake is told without waiting
    from fewsight.model.sets import UNREADABLE

    with progress_bar("Learning the support") as progress:
        options.update({"skip_unreadable": True, "progress": progress})
        classifier = Classifier(listing, **options)
    for notice in classifier.warnings:
        warn(notice.message)
    return classifier, listing.entries, all(notice.code != UNREADABLE for notice in classifier.warnings)


def _read_boxes(path: Path) -> dict[str, list[list[float]]]:
    from pydantic import TypeAdapter

    try:
        return TypeAdapter(dict[str, list[list[float]]]).validate_python(
            json.loads(path.read_bytes()), strict=True
        )
    except ValueError:
        raise FewsightError(
            f'{path} must be JSON such as {{"crack/1.png": [[0.1, 0.2, 0.3, 0.4]]}}.'
        ) from None

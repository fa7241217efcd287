"""`fewsight classify`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fewsight.datasets.listing import Entry
from fewsight.errors import FewsightError
from fewsight.results import Highlights, Options
from fewsight_service.cli import objects, remote
from fewsight_service.cli.answers import begin
from fewsight_service.cli.output import progress_bar, warn
from fewsight_service.cli.support import (
    Boxes,
    Checkpoint,
    Classes,
    Crop,
    Describe,
    DetailOption,
    Device,
    Heatmaps,
    Labels,
    MethodOption,
    MinScore,
    Normal,
    NormalShare,
    NoSupport,
    Pool,
    Rejects,
    Tau0,
    UnknownBelow,
    Words,
    ZipEncoding,
    box_of,
    descriptions_of,
    learn,
)

if TYPE_CHECKING:
    from fewsight import Classifier
    from fewsight_service.cli.queries import Line


def classify(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[SUPPORT] QUERY...",
            help="A folder or a zip of class folders, unless --episode or --describe stands for it; "
            "then images, videos, folders or zips.",
            show_default=False,
        ),
    ],
    format: Annotated[
        Literal["table", "csv", "jsonl", "coco"], typer.Option(help="What to print. coco is for objects.")
    ] = "table",
    fps: Annotated[
        float | None, typer.Option(help="A video's frames to classify, for each second.", show_default="1")
    ] = None,
    method: MethodOption = None,
    top_k: Annotated[int, typer.Option(help="How many classes' scores jsonl holds.")] = Options.top_k,
    tau0: Tau0 = Options.tau0,
    unknown_below: UnknownBelow = None,
    transductive: Annotated[
        bool, typer.Option("--transductive", help="Let the queries refine the classes (icrl only).")
    ] = False,
    words: Words = None,
    describe: Describe = None,
    no_support: NoSupport = False,
    normal: Normal = None,
    detail: DetailOption = None,
    normal_share: NormalShare = None,
    boxes: Boxes = None,
    crop: Crop = None,
    box: Annotated[
        str | None,
        typer.Option(
            metavar="X0,Y0,X1,Y1", help="The part of each query to look at, in fractions.", show_default=False
        ),
    ] = None,
    min_score: MinScore = Options.min_score,
    coco_ids: Annotated[
        Path | None,
        typer.Option(
            help="A COCO file of the queries, whose ids --format coco takes.", show_default="one among them"
        ),
    ] = None,
    drawn: Annotated[
        Path | None, typer.Option(help="A folder for each frame with its objects' boxes.", show_default=False)
    ] = None,
    heatmaps: Heatmaps = None,
    regions: Annotated[bool, typer.Option("--regions", help="Add heat maps and regions to jsonl.")] = False,
    rejects: Rejects = None,
    pool: Pool = None,
    holdout: Annotated[
        Path | None, typer.Option(help="Class folders to measure a promise by.", show_default=False)
    ] = None,
    max_error: Annotated[
        float | None, typer.Option(help="Accept answers only up to this error rate.", show_default=False)
    ] = None,
    coverage: Annotated[
        float | None, typer.Option(help="Add a set of labels that is right this often.", show_default=False)
    ] = None,
    effort: Annotated[Literal["auto", "full"], typer.Option(help="full never answers at a glance.")] = "auto",
    classes: Classes = None,
    labels: Labels = None,
    checkpoint: Checkpoint = "default",
    device: Device = "auto",
    zip_encoding: ZipEncoding = None,
    episode: Annotated[
        str | None, typer.Option(help="Ask this episode on a server.", show_default=False)
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="The server.", show_default="$FEWSIGHT_URL, or localhost:8000")
    ] = None,
    api_key: remote.ApiKey = None,
    version: remote.Version = None,
) -> None:
    """Classify images by the classes in SUPPORT, or by a server's episode. Exits with 1 if some were unreadable."""
    from fewsight.images.parts import into
    from fewsight_service.cli.heatmaps import Overlays
    from fewsight_service.cli.queries import Queries

    if episode and any(
        (
            method,
            normal,
            detail,
            boxes,
            crop,
            rejects,
            pool,
            holdout,
            labels,
            describe,
            words is not None,
            normal_share is not None,
        )
    ):
        raise FewsightError(
            "With --episode, the method, the words, the normal class, its share, the crop and all other images "
            "are the episode's own."
        )
    if not episode and (url or version):
        raise FewsightError("--url and --version need --episode.")
    if coco_ids and format != "coco":
        raise FewsightError("--coco-ids needs --format coco.")
    by_words_alone = no_support or (describe and (len(paths) == 1 or _is_one_query(paths[0])))
    support = None if episode or by_words_alone else paths[0]
    if not (queries := paths[1:] if support else paths):
        raise FewsightError("Give the images to classify after SUPPORT.")
    options = Options(
        method=method or Options.method,
        top_k=top_k,
        tau0=tau0,
        unknown_below=Options.unknown_below if unknown_below is None else unknown_below,
        transductive=transductive,
        regions=regions or bool(heatmaps),
        max_error=max_error,
        coverage=coverage,
        use_pool=bool(pool),
        effort=effort,
        classes=tuple(classes) if classes else None,
        box=box_of(box),
        min_score=min_score,
    )
    asked: dict[str, Any] = asdict(options)
    asked["unknown_below"] = unknown_below  # None leaves it to the episode or the export
    del asked["method"], asked["max_objects"]
    with ExitStack() as stack:
        found = Queries(queries, fps, zip_encoding, stack)
        if found.has_video and format == "coco":
            raise FewsightError("--format coco is for images. Use csv or jsonl for a video.")
        overlays, frames = (Overlays(folder) if folder else None for folder in (heatmaps, drawn))
        if episode:
            address = url or os.environ.get("FEWSIGHT_URL") or remote.DEFAULT_URL
            handle = stack.enter_context(remote.connect(address, api_key)).episode(episode)
            info, all_read = handle.info(version=version), True
            names, normal = tuple(group.label for group in info.classes), info.normal
            task, part = info.task, options.box or info.crop
            ask = partial(remote.answers, handle, asked | {"version": version})
        else:
            classifier, _, all_read = learn(
                support,
                zip_encoding,
                labels,
                boxes,
                stack,
                checkpoint=checkpoint,
                device=device,
                words=words,
                descriptions=descriptions_of(describe, support),
                normal=normal,
                detail=detail,
                normal_share=normal_share,
                crop=box_of(crop),
                rejects=rejects,
                holdout=holdout,
                pool=pool,
            )
            names, normal = classifier.classes, classifier.normal
            task, part = classifier.task, options.box or classifier.crop
            asked["method"] = method or classifier.method
            found.warn_of_animations(stack)
            ask = partial(_answers, classifier, asked)
            for notice in classifier.promise_warnings(**asked) if options.promises else ():
                warn(notice.message)

        wanted = {"anomaly": normal, "accepted": max_error, "labels": coverage}
        if task != "objects" and (format == "coco" or drawn):
            raise FewsightError("--format coco and --drawn need a support of frames with objects.")
        coco = (
            objects.CocoResults(coco_ids or objects.coco_file_in(queries), names, found.images)
            if format == "coco"
            else None
        )
        by_rows = objects.begin if task == "objects" and format != "jsonl" else begin
        origin = ["time"] * found.has_video + ["version", "fingerprint"]
        line = None if coco else by_rows(format, names, [name for name in wanted if wanted[name]], origin)
        progress = stack.enter_context(progress_bar("Classifying"))
        done, failures, total = 0, 0, None if found.has_video else len(found.images)
        progress(done, total)
        for done, (entry, answer) in enumerate(found.answered(ask), 1):
            if line:
                print(line(answer))
            if coco:
                coco.add(entry, answer)
            if overlays and not answer.error:
                regions_seen = [replace(each, box=into(each.box, part)) for each in answer.regions or []]
                overlays.write(entry, Highlights(answer.heatmap or [], regions_seen), part)
            if frames and not answer.error:
                frames.write_objects(entry, objects.captioned(answer))
            failures += bool(answer.error)
            progress(done, total)
        if coco:
            coco.print()
    if failures:
        warn(f"{failures:,} of {done:,} queries could not be read.")
    raise typer.Exit(0 if all_read and not failures else 1)


def _answers(classifier: "Classifier", options: dict[str, Any], entries: Iterable[Entry]) -> Iterator["Line"]:
    from fewsight_service.cli.queries import Line

    known = classifier.support
    for outcome in classifier.classify_many(entries, **options):
        line = Line.of("", outcome, lambda at: (None, known[at].name, known[at].box))
        line.fingerprint = None if line.error else classifier.fingerprint
        yield line


def _is_one_query(path: Path) -> bool:
    from fewsight.images import IMAGE_SUFFIXES
    from fewsight_service.cli.queries import is_video

    return is_video(path) or (not path.is_dir() and path.suffix.lower() in IMAGE_SUFFIXES)

"""One run of `fewsight batch`."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from fewsight.errors import FewsightError
from fewsight_service.batch import cluster, places
from fewsight_service.batch.inputs import Pending, paths_in
from fewsight_service.batch.output import Output
from fewsight_service.batch.rows import checksum, load


class Tally(NamedTuple):
    earlier: int
    added: int
    unreadable: int  # of those that were added


def run(
    model: str,
    source: str,
    target: str,
    *,
    address: str | None,
    cores: int | None,
    save_every: float,
    progress: Callable[[int, int], None],
    warn: Callable[[str], None],
) -> Tally:
    # Without links, so that another way to the same folder gives the same paths.
    model, source, target = (places.real(places.absolute(name)) for name in (model, source, target))
    graph = places.read(model)
    load(graph, model)  # so that a bad one is refused before any work
    output, added, unreadable = Output(target, checksum(graph), save_every), 0, 0
    with closing(Pending(paths_in(source, warn), output.paths())) as pending:
        if not pending.count + pending.done:
            raise FewsightError(f"{source} has no images.")
        if pending.count:
            with cluster.connected(address, cores, len(graph)):
                try:
                    for table in cluster.answers(graph, pending, cores):
                        check_reach(table, source)
                        output.add(table)
                        added += len(table)
                        unreadable += len(table) - table["error_code"].null_count
                        progress(added, pending.count)
                finally:
                    output.save()
    return Tally(pending.done, added, unreadable)


def check_reach(table: pa.Table, source: str) -> None:
    """A row is for good, so a machine without the mount or the key must not write files off as unreadable."""
    codes = zip(table["path"].to_pylist(), table["error_code"].to_pylist(), strict=True)
    if not (paths := [path for path, code in codes if code == "unreadable_file"]):
        return
    if not places.kind(source):
        raise FewsightError(f"{source} is gone. Once it is back, the same command resumes the run.")
    for path in paths:
        try:
            places.read(path, 1)
        except OSError:
            continue
        raise FewsightError(
            f"{path} can be read here, but not by the machine that was given it. Every machine needs the files at "
            "the same paths, or the same keys to S3. The same command resumes the run."
        )

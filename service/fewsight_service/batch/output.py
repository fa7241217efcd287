"""A folder of Parquet files, which is also the only record of what has been done.

Only the command's own process writes, and a part is whole or absent. So neither a kill nor a task that Ray runs
again can put a row there twice.
"""

import io
import re
import time
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from fewsight.errors import FewsightError
from fewsight_service.batch import places

_PART = re.compile(r"part-(\d{6,})\.parquet")
_MODEL = b"fewsight_model_sha256"
_MOST_ROWS = 20_000  # in memory, and so in a part


class Output:
    def __init__(self, folder: str, model_checksum: str, save_every: float) -> None:
        self._folder, self._checksum, self._save_every = folder, model_checksum.encode(), save_every
        self._waiting: list[pa.Table] = []
        self._saved_at = time.monotonic()
        if (kind := places.kind(folder)) == "file":
            raise FewsightError(f"{folder} is a file. The output is a folder of Parquet files.")
        self._numbers: list[int] = []
        for name, _ in places.children(folder) if kind else ():
            if part := _PART.fullmatch(name):
                self._numbers.append(int(part[1]))
            elif not name.startswith((".", "_")):  # which readers of Parquet pass over
                raise FewsightError(
                    f"{folder} holds other files, such as {name}. Give the output a folder of its own."
                )

    def paths(self) -> Iterator[str]:
        """Those that have a row."""
        for place in map(self._place, self._numbers):
            try:
                table = pq.ParquetFile(io.BytesIO(places.read(place))).read(["path"])
            except (pa.ArrowException, OSError) as error:
                raise FewsightError(
                    f"{place} can't be read: {error}. Delete it to have its rows made again."
                ) from None
            if (table.schema.metadata or {}).get(_MODEL) != self._checksum:
                raise FewsightError(
                    f"{self._folder} holds another model's answers. Give this one a new folder."
                )
            yield from table["path"].to_pylist()

    def add(self, table: pa.Table) -> None:
        self._waiting.append(table)
        if (
            time.monotonic() - self._saved_at >= self._save_every
            or sum(map(len, self._waiting)) >= _MOST_ROWS
        ):
            self.save()

    def save(self) -> None:
        tables, self._waiting = self._waiting, []  # first, so that an interrupt can't have them saved again
        if not tables:
            return
        table = pa.concat_tables(tables).replace_schema_metadata({_MODEL: self._checksum})
        pq.write_table(table, data := io.BytesIO(), compression="zstd")
        number = max(self._numbers, default=-1) + 1
        if places.kind(self._place(number)):
            raise FewsightError(f"Another run is writing to {self._folder}, so this one has stopped.")
        places.write(self._place(number), data.getvalue())
        self._numbers.append(number)
        self._saved_at = time.monotonic()

    def _place(self, number: int) -> str:
        return f"{self._folder}/part-{number:06}.parquet"

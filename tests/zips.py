"""Zips for tests, with their names written the way that different tools write them."""

import io
import zipfile

from fewsight.datasets.folders import DataSetReader


class _Unflagged(zipfile.ZipInfo):
    """A member whose name is in `encoding`, without the flag that says UTF-8."""

    encoding = "utf-8"

    def _encodeFilenameFlags(self):  # noqa: N802
        return self.filename.encode(self.encoding), self.flag_bits


def make_zip(files, *, encoding=None, system=3, compression=zipfile.ZIP_DEFLATED):
    """`files` maps paths to bytes; a list of paths gives each its own path as content."""
    if not isinstance(files, dict):
        files = {path: path.encode() for path in files}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in files.items():
            info = _Unflagged(path) if encoding else zipfile.ZipInfo(path)
            if encoding:
                info.encoding = encoding
            info.create_system = system
            archive.writestr(info, data, compression)
    return buffer.getvalue()


def read_zip(file, **options):
    return DataSetReader(**{"max_unpacked": 2**30, "max_files": 20_000} | options).zip(file)

"""A label as a table's cell or a JSON value holds it. Both mean the same."""

import json
import re

from fewsight.datasets.formats import label_studio
from fewsight.datasets.paths import plain
from fewsight.datasets.records import Record, quoted

_WHOLE = re.compile(r"(-?\d+)\.0+")  # how pandas writes a column of integers that has gaps
_MISSING = re.compile(
    r"NA|<NA>|NaT|\\N|Err:\d{3}|(?i:nan|n/a|null|unlabell?ed)"
    r"|#(N/A|NV|N/D|N/B|NAME\?|NOM\?|¿NOMBRE\?|¡?(DIV/0|[A-ZÀ-Þ_]{3,12}) ?!)"  # a spreadsheet's errors
)
_ITEM = r"""(?:"(?:[^"\\]|\\.)*+"|'[^'\\]*'|-?\d++(?:\.\d++)?)"""
_LIST = re.compile(rf"\[\s*+(?:{_ITEM}(?:\s*+,?\s*+{_ITEM})*+)?\s*+\]")  # as JSON, Python or NumPy writes it
_LABEL_STUDIO = re.compile(r'\[\s*\{\s*"|\{\s*"choices"')  # its regions, or several choices


def labelled(image: object, label: object) -> Record:
    """A list of one label is that label, and the usual marks for a missing value are none."""
    path = image if isinstance(image, str) else _text(image)
    if isinstance(label, str) and _LABEL_STUDIO.match(label):
        label = json.loads(label)
    elif isinstance(label, str) and _LIST.fullmatch(label):
        label = [item[1:-1] if item[0] == "'" else json.loads(item) for item in re.findall(_ITEM, label)]
    match label:
        case {"choices": list(choices)}:
            label = choices
        case [{"original_width": _}, *_]:
            return Record(path, marks=label_studio.marks(path, label))
    if isinstance(label, list):
        if len(label) > 1:
            raise ValueError(f"{quoted(path)} has {len(label):,} labels. Give it one")
        label = label[0] if label else None
    text = _text(label)
    return Record(path, "" if _MISSING.fullmatch(text) else text)


def cell(text: str) -> str:
    return plain(" ".join(text.split()) if "\n" in text or "\r" in text else text)


def _text(value: object) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{str(value)[:40]} is not one name or label")
    text = "" if value is None else cell(str(value))
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text

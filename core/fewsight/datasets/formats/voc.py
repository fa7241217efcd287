"""Pascal VOC's XML file for one image. Boxes are two corners, in pixels."""

import re
from xml.etree import ElementTree

from fewsight.datasets.listing import File
from fewsight.datasets.records import Mark, Record, quoted, size_of
from fewsight.datasets.text import MAX_SIDECAR_BYTES, check_limit, head

_ROOT = re.compile(r"[^<]*+(?:<[?!][^<]*+)*+<annotation[\s>/]")


def is_voc(file: File) -> bool:
    return file.suffix == ".xml" and bool(_ROOT.match(head(file)))


def read(file: File) -> Record:
    check_limit(file, file.size, MAX_SIDECAR_BYTES, "bytes")
    if b"<!ENTITY" in (data := file.read()).replace(b"\0", b""):
        raise ValueError("it declares entities, which VOC has none of")
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML ({error})") from None
    marks = [_mark(each, f"object {at}") for at, each in enumerate(root.iterfind("object"), 1)]
    size = size_of(*(_number(root.findtext(f"size/{side}") or "0", side) for side in ("width", "height")))
    return Record((root.findtext("filename") or "").strip(), marks=marks, in_pixels=True, size=size)


def _mark(element: ElementTree.Element, place: str) -> Mark:
    if not (name := (element.findtext("name") or "").strip()):
        raise ValueError(f"{place} has no name")
    if (box := element.find("bndbox")) is None:
        return Mark(name, None, place)
    x0, y0, x1, y1 = (
        _number(box.findtext(side) or "", f"{side} of {place}") for side in ("xmin", "ymin", "xmax", "ymax")
    )
    return Mark(name, (x0, y0, x1, y1), place)


def _number(text: str, name: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"the {name} is {quoted(text)}, where a number belongs") from None

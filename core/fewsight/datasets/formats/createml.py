"""Create ML's annotations. Boxes are a centre and a size, in pixels."""

from collections.abc import Iterator

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter

from fewsight.datasets.records import Mark, Record, from_centre


class _Coordinates(BaseModel):
    x: float
    y: float
    width: float
    height: float


class _Annotation(BaseModel, coerce_numbers_to_str=True):
    label: str
    coordinates: _Coordinates


class _Image(BaseModel):
    image: str = Field(validation_alias=AliasChoices("image", "imagefilename", "imageFilename"))
    annotations: list[_Annotation] = Field(validation_alias=AliasChoices("annotations", "annotation"))


_DOCUMENT = TypeAdapter(list[_Image])


def read(value: object) -> Iterator[Record]:
    for image in _DOCUMENT.validate_python(value):
        marks = [Mark(each.label, from_centre(**vars(each.coordinates))) for each in image.annotations]
        yield Record(image.image, marks=marks, in_pixels=True)

"""The Python API: a classifier in your own process, with the same answers as the service."""

from fewsight.datasets.sources import Frame
from fewsight.library.classifier import Classifier
from fewsight.library.keywords import FitKeywords, QueryKeywords
from fewsight.library.unlabelled import embed, suggest

__all__ = ["Classifier", "FitKeywords", "Frame", "QueryKeywords", "embed", "suggest"]

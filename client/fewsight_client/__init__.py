"""A light client for a Fewsight server. The types of its answers are in `fewsight_client.results`."""

from fewsight_client import results
from fewsight_client.client import Client
from fewsight_client.episode import Episode
from fewsight_client.errors import ApiError, FewsightError, ImageError, ModelError, UnreachableError
from fewsight_client.images import Example
from fewsight_client.offline import Offline

__all__ = [
    "ApiError",
    "Client",
    "Episode",
    "Example",
    "FewsightError",
    "ImageError",
    "ModelError",
    "Offline",
    "UnreachableError",
    "results",
]

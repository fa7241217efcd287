import pytest

from fewsight_client import (
    Client,
)
from tests import drawing


@pytest.fixture
def api(service):
    warnings, sent = [], []
    with Client(service.url, on_warning=warnings.append) as client:
        client.warnings, client.sent = warnings, sent
        client._transport.http.event_hooks["request"] = [sent.append]
        yield client


@pytest.fixture
def folder(tmp_path):
    return drawing.write_classes(tmp_path / "photos", count=3, size=48)

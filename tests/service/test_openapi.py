"""Schemathesis makes requests from the OpenAPI document, and checks the answers against it."""

import os
import subprocess
import sys
from pathlib import Path

import schemathesis

from fewsight_service.api.http.examples import EXAMPLES
from fewsight_service.cli.example import example as write_example
from tests.servers import Service
from tests.service.helpers import add, create, files, ids, ok

CONFIGURATION = """
seed = 1
generation.max-examples = 12
generation.database = "none"
phases.stateful.enabled = false

# No schema can say which bytes are an image, or which labels an episode has.
checks.positive_data_acceptance.expected-statuses = ["2xx", "404", "409", "412", "422"]
checks.negative_data_rejection.expected-statuses = ["400", "404", "405", "409", "412", "415", "422"]

[parameters]
"path.id" = "{id}"
"path.image_id" = "{image_id}"

[[operations]]
include-operation-id = ["delete_episode", "put_episode", "remove_image"]
parameters."path.id" = "{spare}"

# Tracing a model takes many seconds, so tests/portable asks for that format.
[[operations]]
include-path = "/episodes/{{id}}/export"
parameters."query.format" = "fewsight"
"""


def test_the_document_describes_every_answer_and_no_input_is_a_500(service, tmp_path):
    episode, spare = (ok(service.client.get(create(service.client))) for _ in range(2))
    values = {"id": episode["id"], "image_id": ids(episode)["cross0.png"], "spare": spare["id"]}
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION.format(**values))
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    command += ["--checks=all", "--suppress-health-check=all", "--request-timeout=300", "--no-color"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_answers_to_real_images_match_the_document_too(client):
    """Schemathesis can't draw an image, so it never sees these."""
    schema = schemathesis.openapi.from_dict(ok(client.get("/openapi.json")))
    created = client.post("/episodes", files=files() + files(), params={"ttl_seconds": 1000})
    path, bad = created.headers["location"], [("a", ("bad.png", b""))]
    for route, response in (
        ("/episodes", created),
        ("/episodes", client.post("/episodes", files=bad)),
        ("/episodes/{id}/support", add(client, path, "new", 1)),
        ("/episodes/{id}/classify", client.post(f"{path}/classify", files=files() + bad)),
    ):
        response.request.read()
        operation = schema[route]["POST"]
        assert str(response.status_code) in operation.definition.raw["responses"]
        operation.validate_response(response)


def test_each_routes_example_runs_with_keys_and_by_itself(tiny, valkey, tmp_path):
    write_example(tmp_path / "example")
    with Service(tmp_path, checkpoint=tiny, redis_url=valkey.url, api_keys="reader:secret") as service:
        routes = {
            route["operationId"]: route["x-codeSamples"][0]["source"]
            for methods in service.client.get("/openapi.json").json()["paths"].values()
            for route in methods.values()
        }
        assert EXAMPLES.keys() <= routes.keys()
        environment = os.environ | {
            "FEWSIGHT_URL": service.url,
            "FEWSIGHT_API_KEY": "secret",
            "no_proxy": "*",
        }
        for name, script in routes.items():
            flags = "-nc" if "format=onnx" in script else "-ec"  # an export is slow, and is tested elsewhere
            done = subprocess.run(["sh", flags, script], cwd=tmp_path, env=environment, capture_output=True)
            is_refused = b'"about:blank"' in done.stdout and b"job_committed" not in done.stdout
            assert (done.returncode, is_refused) == (0, False), (name, done.stdout, done.stderr)

"""Requests as other programs really send them."""

import asyncio
import base64
import json
import subprocess
from urllib.parse import quote

import aiohttp
import httpx
import pytest

from tests.programs import program
from tests.service.helpers import create, files, names, ok, png
from tests.service.nginx import Nginx
from tests.zips import make_zip

LABELS = ["hex nut", "Größe 5", "歯車"]
EXPECTED = {label: [f"{label}.png"] for label in LABELS}


@pytest.fixture
def pictures(tmp_path):
    for seed, label in enumerate(LABELS):
        (tmp_path / f"{label}.png").write_bytes(png("dots", seed))
    return tmp_path


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def form(client, *parts):
    body = b"".join(
        b"--x\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % (head.encode(), data)
        for head, data in parts
    )
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    return ok(client.post("/episodes", content=body + b"--x--\r\n", headers=headers), 201)


def test_curl_asking_for_http2(service, pictures):
    fields = [f"-F{label}=@{label}.png" for label in LABELS]
    assert (
        names(
            run(
                pictures,
                program("curl"),
                "-sS",
                "--noproxy",
                "*",
                "--http2",
                *fields,
                f"{service.url}/episodes",
            )
        )
        == EXPECTED
    )


def test_javas_http_client(service, pictures):
    (pictures / "a.png").write_bytes(png("dots", 0))
    (pictures / "Send.java").write_text("""
        import java.net.http.*;
        class Send {
            public static void main(String[] arguments) throws Exception {
                var body = HttpRequest.BodyPublishers.ofFile(java.nio.file.Path.of("a.png"));
                var request = HttpRequest.newBuilder(java.net.URI.create(arguments[0])).POST(body).build();
                System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
            }
        }""")
    assert names(run(pictures, program("java"), "Send.java", f"{service.url}/episodes?label=hex+nut")) == {
        "hex nut": ["image"]
    }


def test_powershell(service, pictures, monkeypatch):
    for name in ("POWERSHELL_TELEMETRY_OPTOUT", "DOTNET_CLI_TELEMETRY_OPTOUT"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")
    fields = "; ".join(f"'{label}' = Get-Item '{label}.png'" for label in LABELS)
    script = (
        f"(Invoke-WebRequest -NoProxy -Method Post -Uri {service.url}/episodes -Form @{{{fields}}}).Content"
    )
    assert names(run(pictures, program("pwsh"), "-NoProfile", "-Command", script)) == EXPECTED


@pytest.mark.parametrize("quoting", [False, True])
def test_aiohttp(service, pictures, quoting):
    async def send():
        data = aiohttp.FormData(quote_fields=quoting)
        for label in LABELS:
            data.add_field(label, (pictures / f"{label}.png").read_bytes(), filename=f"{label}.png")
        async with (
            aiohttp.ClientSession() as session,
            session.post(f"{service.url}/episodes", data=data) as response,
        ):
            return await response.json()

    quoted = {label: [quote(f"{label}.png")] for label in LABELS}  # no header says that they are encoded
    assert names(asyncio.run(send())) == (quoted if quoting else EXPECTED)


@pytest.mark.parametrize(
    ("field", "label", "warns"),
    [
        ("=?utf-8?B?R3LDtsOfZQ==?=", "Größe", False),
        ("gear[]", "gear", True),
        *((text, text, True) for text in ("50%20off", "=?٣?Q?=ff?=", "=?hex?B?ff==?=", "=?utf-8?B?a?=")),
    ],
)
def test_an_ambiguous_field_gets_a_warning(client, field, label, warns):
    episode = form(client, (f'name="{field}"; filename="a.png"', png("dots", 0)))
    assert list(names(episode)) == [label]
    assert ("ambiguous_label" in [each["code"] for each in episode["warnings"]]) == warns


def test_parts_without_a_plain_filename(client):
    episode = form(
        client,
        ('name="a"', png("dots", 0)),
        ("name=b; filename*=UTF-8''%C3%A9.png", png("dots", 1)),
        ('name="c"', base64.encodebytes(png("dots", 2))),
        ('name="d"', b"data:image/png;base64," + base64.b64encode(png("dots", 3))),
    )
    assert names(episode) == {"a": ["image-1"], "b": ["é.png"], "c": ["image-3"], "d": ["image-4"]}
    encoded = {"hex nut": base64.b64encode(png("dots", 0)).decode()}
    assert names(ok(client.post("/episodes", data=encoded), 201)) == {"hex nut": ["image-1"]}


def test_label_files_and_zips_in_a_form(client):
    table = ("files", ("labels.csv", b"file,label\ncircle0.png,a\ncross0.png,b\n"))
    episode = ok(client.post("/episodes", files=[*files(seeds=[0]), table]), 201)
    assert names(episode) == {"a": ["circle0.png"], "b": ["cross0.png"]}
    zips = [(shape, ("x.zip", make_zip({"1.png": png(shape, 1)}))) for shape in ("ring", "dots")]
    assert names(ok(client.post("/episodes", files=zips), 201)) == {"ring": ["1.png"], "dots": ["1.png"]}


def test_behind_a_proxys_prefix(service, tmp_path):
    with (
        Nginx(tmp_path, service.url, "/ml/fewsight") as proxy,
        httpx.Client(base_url=proxy.url, trust_env=False) as client,
    ):
        created = client.post("/episodes", files=files())
        assert created.headers["location"] == f"/ml/fewsight/episodes/{ok(created, 201)['id']}"
        job = client.post(f"{create(client)}/pool", files=files(), headers={"Prefer": "respond-async"})
        assert job.headers["location"].startswith("/ml/fewsight/jobs/")
        assert ok(client.get("/openapi.json"))["servers"] == [{"url": "/ml/fewsight"}]
    assert "servers" not in ok(service.client.get("/openapi.json"))

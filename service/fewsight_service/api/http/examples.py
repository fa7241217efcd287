"""A request for each route, for the reference. Each sets up what it needs, from `fewsight example`'s files."""

_EPISODE = "/episodes/$ID"
_GEAR, _NUT, _STRANGER = (f"@example/queries/{name}.png" for name in ("gear", "nut", "stranger"))
_SUPPORT = "-F gear=@example/support/gear/gear-1.png -F nut=@example/support/nut/nut-1.png"
_URL = '"$FEWSIGHT_URL'
_KEY = '-H "Authorization: Bearer $FEWSIGHT_API_KEY"'


def _curl(path: str, *options: str, root: str = _EPISODE) -> str:
    failing = "--fail" if "-o" in options else "--fail-with-body"  # so that no error is written over a file
    return " ".join(["curl", failing, *options, f'{_URL}{root}{path}"'])


def _json(method: str, path: str, body: str) -> str:
    return _curl(path, f"-X {method} --json '{body}'")


def _of_the_service(path: str, *options: str) -> str:
    return _curl(path, *options, root="")


def _quietly(command: str) -> str:
    return command.replace("--fail-with-body", "-fsS -o /dev/null")


def _id_from(command: str, variable: str, prefix: str) -> str:
    asking = command.replace("--fail-with-body", "-fsS")
    return f"{variable}=$({asking} | grep -o '\"{prefix}_[0-9a-f]*\"' | tail -1 | tr -d '\"')"


_NEW_EPISODE = _id_from(_of_the_service("/episodes?name=Example&ttl_seconds=600", _SUPPORT), "ID", "ep")
_AN_IMAGE = _id_from(_curl("/support?limit=1"), "IMAGE_ID", "img")
_A_JOB = _id_from(_curl("/support", "-H 'Prefer: respond-async'", f"-F nut={_NUT}"), "JOB_ID", "job")
_A_MODEL = [
    _id_from(_curl("/export?format=onnx", "-H 'Prefer: respond-async'"), "JOB_ID", "job"),
    f"""while curl -fsS {_URL}/jobs/$JOB_ID" | grep -q '"running"'; do sleep 1; done""",
    _of_the_service("/jobs/$JOB_ID/file", "-o", "model.onnx"),
    _of_the_service("/jobs/$JOB_ID/file", "-X DELETE"),
]
_TAG = _json("PUT", "/tags/production", '{"version": 1}')
_OPEN = _of_the_service(
    "/uploads/example", """-X PUT --json '{"files": [{"path": "gear/1.png"}, {"path": "nut/1.png"}]}'"""
)


def _of_a_set(role: str, route: str, field: str) -> dict[str, list[str]]:
    add = _curl(f"/{route}", f"-F {field}={_GEAR} -F {field}={_STRANGER}")
    an_image = [_quietly(add), _id_from(_curl(f"/{route}?limit=1"), "IMAGE_ID", "img")]
    return {
        f"add_{route}": [add],
        f"list_{route}": [_quietly(add), _curl(f"/{route}?limit=20")],
        f"empty_{route}": [_quietly(add), _curl(f"/{route}", "-X DELETE")],
        f"get_{role}_picture": [*an_image, _curl(f"/{route}/$IMAGE_ID", "-o", "picture")],
        f"remove_{role}_image": [*an_image, _curl(f"/{route}/$IMAGE_ID", "-X DELETE")],
    }


EXAMPLES = {
    "create_episode": [_of_the_service("/episodes?name=Parts", _SUPPORT)],
    "put_episode": [_of_the_service("/episodes/example-parts", "-X PUT", _SUPPORT)],
    "list_episodes": [_of_the_service("/episodes?limit=20")],
    "update_episode": [_json("PATCH", "", '{"name": "Machine parts", "rename_classes": {"nut": "hex nut"}}')],
    "update_class": [_json("PATCH", "/classes?label=gear", '{"metadata": {"sku": "G-12"}}')],
    "delete_episode": [_curl("", "-X DELETE")],
    "export_episode": [_curl("/export", "-o", "parts.zip")],
    "get_exported_model": _A_MODEL,
    "discard_exported_model": _A_MODEL,
    "classify": [_curl("/classify?top_k=2", f"-F query={_GEAR}")],
    "embed": [_of_the_service("/embeddings", f"-F image={_GEAR}")],
    "add_support": [_curl("/support?label=hex+nut&filename=nut.png", f"--data-binary {_NUT}")],
    "get_job": [_A_JOB, _of_the_service("/jobs/$JOB_ID")],
    "cancel_job": [
        _A_JOB,
        "# So small a job may be done already. The answer is then job_committed.",
        f'curl -X DELETE {_URL}/jobs/$JOB_ID"',
    ],
    "list_support": [_curl("/support?order=doubt&limit=20")],
    "get_picture": [_AN_IMAGE, _curl("/support/$IMAGE_ID", "-o", "picture")],
    "get_regions": [_AN_IMAGE, _curl("/support/$IMAGE_ID/regions")],
    "relabel_image": [_AN_IMAGE, _json("PATCH", "/support/$IMAGE_ID", '{"label": "cog"}')],
    "move_images": [
        _AN_IMAGE,
        _json("PATCH", "/images", """{"images": [{"id": "'"$IMAGE_ID"'", "label": "cog"}]}"""),
    ],
    "remove_image": [_AN_IMAGE, _curl("/support/$IMAGE_ID", "-X DELETE")],
    "remove_class": [_curl("/support?label=nut", "-X DELETE")],
    **_of_a_set("holdout", "holdout", "gear"),
    **_of_a_set("pool", "pool", "image"),
    **_of_a_set("reject", "rejects", "image"),
    "get_evaluation": [_quietly(_curl("/holdout", f"-F gear={_GEAR} -F nut={_NUT}")), _curl("/evaluation")],
    "put_tag": [_TAG],
    "delete_tag": [_quietly(_TAG), _curl("/tags/production", "-X DELETE")],
    "restore_version": [
        _quietly(_curl("/support?label=nut", "-X DELETE")),
        _curl("/versions/1/restore", "-X POST"),
    ],
    "undo_change": [
        _quietly(_curl("/support?label=nut", "-X DELETE", "-H 'Undo-Name: slip'")),
        _curl("/undo/slip", "-X POST"),
    ],
    "forget_versions": [_curl("/versions", "-X DELETE")],
    "open_upload": [_OPEN],
    "add_to_upload": [_quietly(_OPEN), _of_the_service("/uploads/example", f"-F 0={_GEAR} -F 1={_NUT}")],
    "get_upload_layout": [_quietly(_OPEN), _of_the_service("/uploads/example/layout")],
    "discard_upload": [_of_the_service("/uploads/example", "-X DELETE")],
    "lay_out": [
        _of_the_service("/layouts", """--json '{"paths": ["train/gear/1.png", "valid/gear/2.png"]}'""")
    ],
}
"""Each operation's lines. One that is not here is a plain GET."""


def example(operation: str, path: str, *, has_keys: bool) -> str:
    lines = EXAMPLES.get(operation) or [_of_the_service(path.replace("{id}", "$ID"))]
    script = "\n".join([_NEW_EPISODE, *lines] if _EPISODE in "".join(lines) else lines)
    return script.replace(_URL, f"{_KEY} {_URL}") if has_keys else script

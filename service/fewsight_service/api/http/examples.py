"""A request for each route, for the reference. In this order, they can all be run on `fewsight example`'s files."""

_EPISODE = "$FEWSIGHT_URL/episodes/parts"
_GEAR, _NUT, _STRANGER = (f"@example/queries/{name}.png" for name in ("gear", "nut", "stranger"))
_SUPPORT = " ".join(
    f"-F {name}=@example/support/{name}/{name}-{number}.png" for name in ("gear", "nut") for number in (1, 2)
)


def _curl(path: str, *options: str, root: str = _EPISODE) -> str:
    return " ".join(
        ["curl --fail-with-body" if "-o" not in options else "curl --fail", *options, f'"{root}{path}"']
    )


def _json(method: str, path: str, body: str) -> str:
    return _curl(path, f"-X {method} --json '{body}'")


def _of_the_service(path: str, *options: str) -> str:
    return _curl(path, *options, root="$FEWSIGHT_URL")


def _of_a_set(role: str, route: str, field: str) -> dict[str, str]:
    return {
        f"add_{route}": _curl(f"/{route}", f"-F {field}={_GEAR} -F {field}={_STRANGER}"),
        f"list_{route}": _curl(f"/{route}?limit=20"),
        f"get_{role}_picture": _curl(f"/{route}/$IMAGE_ID", "-o", "picture"),
        f"remove_{role}_image": _curl(f"/{route}/$IMAGE_ID", "-X DELETE"),
    }


EXAMPLES = {
    "create_episode": _of_the_service("/episodes?name=Parts", _SUPPORT),
    "put_episode": _curl("", "-X PUT", _SUPPORT),
    "list_episodes": _of_the_service("/episodes?limit=20"),
    "get_episode": _curl(""),
    "update_episode": _json("PATCH", "", '{"name": "Machine parts", "rename_classes": {"nut": "hex nut"}}'),
    "update_class": _json("PATCH", "/classes?label=gear", '{"metadata": {"sku": "G-12"}}'),
    "classify": _curl("/classify?top_k=2", f"-F query={_GEAR}"),
    "embed": _of_the_service("/embeddings", f"-F image={_GEAR}"),
    "add_support": _curl(
        "/support?label=hex+nut&filename=nut.png", "-H 'Prefer: respond-async'", f"--data-binary {_NUT}"
    ),
    "cancel_job": _of_the_service("/jobs/$JOB_ID", "-X DELETE"),
    "get_job": _of_the_service("/jobs/$JOB_ID"),
    "list_support": _curl("/support?order=doubt&limit=20"),
    "get_picture": _curl("/support/$IMAGE_ID", "-o", "picture"),
    "get_regions": _curl("/support/$IMAGE_ID/regions"),
    "relabel_image": _json(
        "PATCH", "/support/$IMAGE_ID", '{"label": "gear", "boxes": [[0.1, 0.1, 0.4, 0.3]]}'
    ),
    "get_report": _curl("/report"),
    "put_tag": _json("PUT", "/tags/production", '{"version": 1}'),
    "move_images": _json("PATCH", "/images", """{"images": [{"id": "'"$IMAGE_ID"'", "label": "cog"}]}"""),
    "remove_image": _curl("/support/$IMAGE_ID", "-X DELETE"),
    "remove_class": _curl("/support?label=hex+nut", "-X DELETE"),
    "restore_version": _curl("/versions/production/restore", "-X POST"),
    **_of_a_set("holdout", "holdout", "gear"),
    "get_evaluation": _curl("/evaluation?version=production"),
    **_of_a_set("pool", "pool", "image"),
    **_of_a_set("reject", "rejects", "image"),
    **{f"empty_{route}": _curl(f"/{route}", "-X DELETE") for route in ("holdout", "pool", "rejects")},
    "get_activity": _curl("/activity"),
    "export_episode": _curl("/export", "-o", "parts.zip"),
    "get_exported_model": _of_the_service("/jobs/$JOB_ID/file", "-o", "model.onnx"),
    "discard_exported_model": _of_the_service("/jobs/$JOB_ID/file", "-X DELETE"),
    "list_versions": _curl("/versions"),
    "delete_tag": _curl("/tags/production", "-X DELETE"),
    "forget_versions": _curl("/versions", "-X DELETE"),
    "open_upload": _of_the_service(
        "/uploads/photos", """-X PUT --json '{"files": [{"path": "gear/1.png"}, {"path": "nut/1.png"}]}'"""
    ),
    "add_to_upload": _of_the_service("/uploads/photos", f"-F 0={_GEAR} -F 1={_NUT}"),
    "get_upload_layout": _of_the_service("/uploads/photos/layout"),
    "discard_upload": _of_the_service("/uploads/photos", "-X DELETE"),
    "delete_episode": _curl("", "-X DELETE"),
    "lay_out": _of_the_service(
        "/layouts", """--json '{"paths": ["train/gear/1.png", "valid/gear/2.png"]}'"""
    ),
}
"""By operation. One that is not here is a plain GET."""


def example(operation: str, path: str) -> str:
    return EXAMPLES.get(operation) or _of_the_service(path)

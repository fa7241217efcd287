"""Versions, as pure functions. A picture stays for as long as a kept version holds it."""

from collections import Counter
from dataclasses import replace
from itertools import count

from fewsight_service.problems import NotFoundError, TooLargeError
from fewsight_service.records import (
    Header,
    Holdings,
    Manifest,
    Snapshot,
    Version,
    Versions,
    ids_of,
    images_of,
    labels_of,
)

DIGEST_START = 16


def resolve(versions: Versions, wanted: str) -> Header:
    """`wanted` is a number or a tag."""
    is_number = wanted.isascii() and wanted.isdecimal()
    if not is_number and wanted not in versions.tags:
        raise tag_not_found(wanted)
    number = int(wanted) if is_number else versions.tags[wanted]
    for version in versions.kept:
        if version.header.version == number:
            return version.header
    raise version_not_found(number, versions.kept[-1].header.version)


def version_not_found(number: int, latest: int) -> NotFoundError:
    cause = "is no longer kept" if 1 <= number <= latest else f"doesn't exist: the latest is {latest}"
    return NotFoundError("version_not_found", f"Version {number} {cause}.")


def tag_not_found(tag: str) -> NotFoundError:
    return NotFoundError("tag_not_found", f"The episode has no tag {tag[:64]!r}.")


def tagged(versions: Versions, tag: str, wanted: str, most: int) -> Versions:
    if tag not in versions.tags and len(versions.tags) >= most:
        raise TooLargeError(
            "too_many_tags", f"The episode has {len(versions.tags)} tags; the limit is {most}."
        )
    return replace(versions, tags={**versions.tags, tag: resolve(versions, wanted).version})


def untagged(versions: Versions, tag: str) -> Versions:
    if tag not in versions.tags:
        raise tag_not_found(tag)
    return replace(versions, tags={other: number for other, number in versions.tags.items() if other != tag})


def pruned(versions: Versions, latest: int, new: Version | None = None) -> Versions:
    """The `latest` so many, and every tagged one."""
    kept, tags = (*versions.kept, new) if new else versions.kept, set(versions.tags.values())
    return replace(
        versions,
        kept=tuple(
            each
            for each in kept
            if each.header.version in tags or each.header.version > kept[-1].header.version - latest
        ),
    )


def held(holdings: Holdings, versions: Versions, *snapshots: Snapshot) -> Holdings:
    """For these versions. Those that `holdings` doesn't know yet must be among the `snapshots`."""
    supports = {version.header.support for version in versions.kept}
    if supports == holdings.bits.keys():
        return holdings
    bits = {support: bit for support, bit in holdings.bits.items() if support in supports}
    staying = sum(bits.values())
    images = {
        id_: (holders & staying, size, digest)
        for id_, (holders, size, digest) in holdings.images.items()
        if holders & staying
    }
    for header, manifest, rejects, _ in snapshots:
        if header.support in supports and header.support not in bits:
            bit = bits[header.support] = next(1 << n for n in count() if 1 << n not in bits.values())
            for image in images_of(manifest, rejects):
                images[image.id] = (
                    images.get(image.id, (0,))[0] | bit,
                    image.size,
                    image.digest[:DIGEST_START],
                )
    return Holdings(bits, images)


def renames(before: Manifest, after: Manifest) -> dict[str, str]:
    """The classes that have gone to another name whole, known by their images. A merge is no rename."""
    now = dict(zip(ids_of(after), labels_of(after), strict=True))
    found = {}
    for label, images in before.items():
        labels = Counter(now[image.id] for image in images if image.id in now)
        if labels and label not in labels:
            found[label] = labels.most_common(1)[0][0]
    targets = Counter(found.values())
    return {
        old: new for old, new in found.items() if targets[new] == 1 and (new not in before or new in found)
    }

"""Which keys an episode's parts hold, and how many bytes the episode takes."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count

from fewsight_service.records import Part, StoredEpisode, StoredImage, VersionRefs, part_name, rows_of

_DIGEST_START = 16
_LONGEST_INLINE = 128  # characters of metadata; a longer text has a key, which every part with it shares
_KEY_BYTES = 256  # that Redis spends on a key, besides its values
_EPISODE_BYTES = 1024  # so that a quota bounds the number of empty episodes too
_VERSION_BYTES = 640
_ROW_BYTES = 128
_BOX_BYTES = 80


def text_id(text: str) -> str:
    """The id of the key that holds a long text, or else the text itself, which begins with a brace."""
    return text if len(text) <= _LONGEST_INLINE else f"text_{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def is_text_id(stored: str) -> bool:
    return stored.startswith("text_")


def texts_of(part: Part) -> dict[str, str]:
    """Its long texts, by id."""
    texts = {*part.metadata.values(), *(image.metadata for _, image in rows_of(part.manifest, part.rejects))}
    return {text_id(text): text for text in texts if len(text) > _LONGEST_INLINE}


def held(refs: VersionRefs, names: set[str], at_hand: Mapping[str, Part]) -> VersionRefs:
    """Find what the parts with these names hold. Those that `refs` doesn't know yet must be `at_hand`."""
    if names == refs.parts.keys():
        return refs
    parts = {name: entry for name, entry in refs.parts.items() if name in names}
    taken = sum(bit for bit, _ in parts.values())
    keys = {
        id_: (holders & taken, size, digest)
        for id_, (holders, size, digest) in refs.keys.items()
        if holders & taken
    }
    for name in sorted(names - parts.keys()):
        part, bit = at_hand[name], next(1 << place for place in count() if not taken >> place & 1)
        parts[name], taken = (bit, _part_bytes(part)), taken | bit
        entries = [
            (image.id, image.size, image.digest[:_DIGEST_START])
            for _, image in rows_of(part.manifest, part.rejects)
        ]
        entries += [(id_, len(text.encode()), "") for id_, text in texts_of(part).items()]
        for id_, size, digest in entries:
            keys[id_] = keys.get(id_, (0,))[0] | bit, size, digest
    return VersionRefs(parts, keys)


def image_bytes(image: StoredImage) -> int:
    """What an image adds to the size of the holdout or the pool."""
    return _KEY_BYTES + image.size + _rows_bytes([image])


def past_bytes(episode: StoredEpisode) -> int:
    """What the records of its earlier versions take. Even a change that only removes adds to this."""
    return (
        sum(episode.refs.parts[name][1] for name in episode.versions.parts - _in_use(episode))
        + _VERSION_BYTES * (len(episode.versions.kept) + len(episode.versions.steps))
        + _ROW_BYTES // 4 * sum(map(len, (*episode.undo.values(), *episode.step_undo)))
        + _rows_bytes(episode.undo_images)
    )


def sized(episode: StoredEpisode) -> StoredEpisode:
    """With its header's `size` brought up to date."""
    header, versions = episode.header, episode.versions
    size = (
        _EPISODE_BYTES
        + _ROW_BYTES * len(versions.tags)
        + sum(_KEY_BYTES + size for size, _ in episode.keys.values())
        + sum(episode.refs.parts[name][1] for name in _in_use(episode))
        + _rows_bytes(image for _, image in rows_of(episode.contents["holdout"], episode.contents["pool"]))
        + past_bytes(episode)
    )
    return replace(episode, header=replace(header, size=size))


def _in_use(episode: StoredEpisode) -> set[str]:
    """The names of today's support, and of the parts that today's tags pin."""
    return {part_name("support", episode.header.labels_revision)} | {
        part_name(*pin) for tag in episode.versions.tags.values() for pin in tag.pins.items()
    }


def _rows_bytes(images: Iterable[StoredImage]) -> int:
    return sum(
        _ROW_BYTES
        + len(f"{image.name}{image.class_id}{image.metadata}".encode())
        + _BOX_BYTES * len(image.boxes)
        + sum(_BOX_BYTES + 2 * len(each.label.encode()) for each in image.objects or ())
        for image in images
    )


def _part_bytes(part: Part) -> int:
    words = [*part.manifest, *part.rejects, *part.labels, *part.labels.values()]
    words += [label + text for label, text in part.described.items()]
    words += [label + text_id(text) for label, text in part.metadata.items()]
    images = (image for _, image in rows_of(part.manifest, part.rejects))
    return len("".join(words).encode()) + _rows_bytes(
        image._replace(metadata=text_id(image.metadata)) if image.metadata else image for image in images
    )

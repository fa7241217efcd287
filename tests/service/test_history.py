"""Random changes, made by the pure plans and by a simple model, which must agree after each.

The model has no versions, parts or undo records. It copies the whole state, and each image is a row of a table.
"""

import copy
import itertools
import random
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import pytest

from fewsight.datasets.listing import LayoutError
from fewsight_service.episodes.planning import classes, edits, history, moves
from fewsight_service.episodes.planning.edits import Incoming
from fewsight_service.episodes.planning.plans import (
    Change,
    forgetting,
    plan,
    removing,
    renaming,
    restoring,
    undoing,
)
from fewsight_service.problems import NotFoundError
from fewsight_service.records import ROLES, Snapshot, StoredImage, images_of, part_name, rows_of
from fewsight_service.settings import Limits
from fewsight_service.store import codec, refs

LIMITS = Limits(max_versions=5)
LABELS = "abcd"
WORDS_ONLY = "ef"
VERSIONED = ("support", "reject")


class Place(NamedTuple):
    role: str
    label: str
    metadata: str = ""
    born_as: str = ""  # in the holdout: the class that it was given to


@dataclass
class Model:
    places: dict = field(default_factory=dict)  # by image id
    names: dict = field(default_factory=dict)  # the label of each class that has been renamed, keepers first
    versions: dict = field(default_factory=dict)  # by number: the places and names when it was made
    classes: dict = field(default_factory=dict)  # each one's description
    words: bool = False
    worded: dict = field(default_factory=dict)  # by version: its classes and `words`
    journal: list = field(
        default_factory=list
    )  # (the version that a change ended, the places before, and after)
    tags: dict = field(default_factory=dict)  # version, and the places when it was set

    def class_for(self, label):
        renamed_to_it = [born for born, name in self.names.items() if name == label]
        unused = (born for born in (label + "'" * n for n in itertools.count()) if born not in self.names)
        return renamed_to_it[0] if renamed_to_it else next(unused)

    def put(self, image_id, role, label, metadata=""):
        self.places[image_id] = Place(role, label, metadata, self.class_for(label) * (role == "holdout"))

    def members(self, role, label=None):
        return [
            id_ for id_, place in self.places.items() if place.role == role and label in (None, place.label)
        ]

    def settle(self):
        """A class lasts while it has an image or words."""
        with_images = {self.places[id_].label for id_ in self.members("support")}
        self.classes = dict.fromkeys(with_images, "") | {
            label: text for label, text in self.classes.items() if text or self.words
        }

    def rename(self, old, new):
        involved = [self.class_for(new)] * (new in self.classes) + [
            self.class_for(old),
            *self.names,
        ]
        description = self.classes.pop(old)
        self.classes[new] = self.classes.get(new) or description
        involved += [self.places[id_].born_as for id_ in self.members("holdout", old)]
        self.names = {born: new if (name := called(born, self.names)) == old else name for born in involved}
        self.places = {
            id_: place._replace(label=new) if place.label == old else place
            for id_, place in self.places.items()
        }

    def restore(self, version, pinned):
        then, self.names = copy.deepcopy(self.versions[version])
        self.classes, self.words = copy.deepcopy(self.worded[version])
        for ended, before, after in reversed(self.journal):
            for id_ in before.keys() | after.keys() if ended >= version else ():
                if unversioned(before.get(id_)) != unversioned(after.get(id_)):
                    self.places[id_] = before.get(id_)
        self.places = {id_: place for id_, place in self.places.items() if unversioned(place)}
        for id_, place in pinned.items():
            if place.role == "holdout" or (place.role == "pool" and id_ not in self.places):
                self.places[id_] = place
        self.places |= {id_: place for id_, place in then.items() if place.role in VERSIONED}
        self.places = relabelled(self.places, self.names)


def called(born_as, names):
    return names.get(born_as, born_as.rstrip("'"))


def relabelled(places, names):
    return {
        id_: place._replace(label=called(place.born_as, names)) if place.born_as else place
        for id_, place in places.items()
    }


def unversioned(place):
    return place._replace(label="") if place and place.role not in VERSIONED else None


def shown(places, *roles):
    return {id_: place[:3] for id_, place in places.items() if place.role in roles}


def read_by_the_fit(snapshot):
    """Each text, with the images that it stands beside."""
    return {
        label: (text, [image.id for image in snapshot.members[label]])
        for label, text in snapshot.descriptions.items()
    }


def table(**manifests):
    rows = [
        (image.id, (role, label, image.metadata))
        for role in manifests
        for label, image in rows_of(manifests[role])
    ]
    assert len(dict(rows)) == len(rows)
    return dict(rows)


class Machine:
    """The episode is kept only as the fields that a commit would write, and is decoded from them for each step."""

    def __init__(self, seed):
        self.rng, self.model, self.numbers = random.Random(seed), Model(), itertools.count()
        self.episode, self.fields, self.pool, self.texts, self.pictures = None, {}, {}, {}, set()
        self.undo_name = None
        self.apply(Change("", may_create=True), lambda: None)

    def apply(self, change, to_the_model):
        old, model = self.episode, self.model
        new, before = plan(old, replace(change, undo_name=self.undo_name), LIMITS, 0).new, dict(model.places)
        to_the_model()
        model.settle()
        if new.header.version not in model.versions:
            model.versions[new.header.version] = copy.deepcopy((model.places, model.names))
            model.worded[new.header.version] = dict(model.classes), model.words
            model.journal.append((new.header.version - 1, before, dict(model.places)))
        self.commit(old, new, change.pictures)
        assert self.episode == new
        assert table(**new.contents) == shown(model.places, *ROLES)
        assert (new.snapshot.classes, new.header.words) == (model.classes, model.words)
        assert new.header.class_count == len(model.classes)
        if old and read_by_the_fit(old.snapshot) != read_by_the_fit(new.snapshot):
            assert old.header.fit_revision != new.header.fit_revision

    def commit(self, old, new, sent):
        parts = {name: new.parts[name] for name in new.refs.parts if name not in self.fields}
        self.fields = {
            name: value
            for name, value in (self.fields | codec.changed_fields(old, new, parts)).items()
            if value
        }
        entries = codec.changed_pool(old.contents["pool"] if old else {}, new.contents["pool"])
        self.pool = {
            key: row
            for key, row in (self.pool | {key: row for key, (_, row) in entries.items()}).items()
            if row
        }
        for part in parts.values():
            self.texts |= refs.texts_of(part)
        self.texts = {id_: text for id_, text in self.texts.items() if id_ in new.keys}
        self.pictures = (self.pictures | sent.keys()) & new.keys.keys()
        assert self.pictures | self.texts.keys() == new.keys.keys()
        header, _ = codec.header_from_json(self.fields["head"])
        stored = {name: self.fields.get(name) for name in codec.EPISODE_FIELDS}
        self.episode = codec.episode_from_fields(
            header, stored, self.part("support", header.labels_revision), self.pool.values()
        )

    def part(self, role, revision):
        part = codec.part_from_field(
            self.fields[part_name(role, revision)],
            lambda text: self.texts[text] if refs.is_text_id(text) else text,
        )
        assert {image.id for _, image in rows_of(part.manifest, part.rejects)} <= self.pictures
        return part

    def at(self, version):
        header = history.header_at(self.episode.header, self.episode.versions, version)
        return Snapshot(header, *self.part("support", header.labels_revision))

    def check_the_past(self):
        episode, model = self.episode, self.model
        for number in (each.header.version for each in episode.versions.kept):
            snapshot, (places, names) = self.at(str(number)), model.versions[number]
            assert table(support=snapshot.manifest, reject=snapshot.rejects) == shown(places, *VERSIONED)
            assert (snapshot.classes, snapshot.header.words) == model.worded[number]
            assert self.holdout_for(snapshot, episode.contents["holdout"]) == shown(
                relabelled(model.places, names), "holdout"
            )
        for name, (number, places) in model.tags.items():
            snapshot, pins = self.at(name), episode.versions.tags[name].pins
            sets = {role: self.part(role, revision).manifest for role, revision in pins.items()}
            assert snapshot.header.version == number
            assert table(pool=sets.get("pool", {})) == shown(places, "pool")
            assert self.holdout_for(snapshot, sets.get("holdout", {})) == shown(
                relabelled(places, model.versions[number][1]), "holdout"
            )

    def holdout_for(self, snapshot, holdout):
        return table(holdout=classes.labelled((image for _, image in rows_of(holdout)), snapshot.labels))

    def some(self, role):
        return self.rng.choice(images_of(self.episode.contents[role]))

    def label_for(self, role):
        return "" if role == "pool" else self.rng.choice(LABELS)

    def upload(self):
        """Few digests, so that moves meet copies. None is new to its set twice, which would be skipped or corrected."""
        images = {}
        for role in self.rng.sample(ROLES, self.rng.randint(1, 2)):
            taken = {image.digest for _, image in rows_of(self.episode.contents[role])}
            digest = next(
                f"{n:016}" for n in itertools.count(self.rng.randrange(4)) if f"{n:016}" not in taken
            )
            images[role] = [
                Incoming(self.label_for(role), StoredImage(f"img_{next(self.numbers)}", "", digest, 1))
            ]
        change = Change(
            "",
            partial(moves.upload, images=images, edit=edits.add),
            pictures={new.image.id: None for (new,) in images.values()},
        )
        self.apply(
            change, lambda: [self.model.put(new.image.id, role, new.label) for role, (new,) in images.items()]
        )

    def move(self):
        wanted = {}
        for _ in range(self.rng.randint(1, 3)):
            role = self.rng.choice(ROLES)
            wanted[self.some(self.rng.choice(ROLES)).id] = self.label_for(role), role

        def to_the_model():
            for id_, (label, role) in wanted.items():
                if (place := self.model.places[id_])[:2] != (role, label):
                    self.model.put(id_, role, label, place.metadata)

        self.apply(
            Change("", partial(moves.move, moves=[moves.Move(id_, *to) for id_, to in wanted.items()])),
            to_the_model,
        )

    def mark(self):
        id_, text = self.some(self.rng.choice(ROLES)).id, f'{{"a":"{"x" * self.rng.choice([1, 300, 301])}"}}'
        change = Change("", partial(moves.move, moves=[moves.Move(id_, marks={"metadata": text})]))
        self.apply(
            change, lambda: self.model.places.update({id_: self.model.places[id_]._replace(metadata=text)})
        )

    def remove(self):
        image = self.some(role := self.rng.choice(ROLES))
        change = Change("", moves.within(role, partial(edits.remove_image, image_id=image.id)))
        self.apply(change, lambda: [self.model.places.pop(each.id) for each in (image, *image.covers)])

    def empty(self):
        role = self.rng.choice(("holdout", "pool"))
        change = Change("", moves.within(role, lambda _: ({}, [])))
        self.apply(change, lambda: [self.model.places.pop(id_) for id_ in self.model.members(role)])

    def retire(self):
        """Or remove a class."""
        label, model = self.rng.choice(list(self.episode.snapshot.classes)), self.model
        retire = self.rng.random() < 0.6

        def to_the_model():
            del model.classes[label]
            for id_ in model.members("support", label):
                if retire:
                    model.put(id_, "reject", label, model.places[id_].metadata)
                else:
                    del model.places[id_]

        self.apply(removing(label, retire=retire), to_the_model)

    def describe(self):
        model, labels = self.model, self.rng.sample(LABELS + WORDS_ONLY, self.rng.randint(0, 2))
        given = {label: self.rng.choice(["", "round", "text_" + "long " * 50]) for label in labels}
        words = model.words != (self.rng.random() < 0.3)
        change = Change("", options={"words": words}, descriptions=given)

        def to_the_model():
            model.classes, model.words = model.classes | given, words

        if all(words or text or label in model.classes for label, text in given.items()):
            self.apply(change, to_the_model)
        else:
            with pytest.raises(LayoutError, match="needs a description"):
                self.apply(change, to_the_model)

    def rename(self):
        """Or merge, which drops the merged class's copy of bytes that the other holds."""
        support = self.episode.snapshot.members
        old = self.rng.choice(list(support))
        new = self.rng.choice([label for label in LABELS + WORDS_ONLY if label != old])
        held = {image.digest for image in support.get(new, ())}

        def to_the_model():
            for _, image in rows_of({old: support[old]}):
                if image.digest in held:
                    del self.model.places[image.id]
            self.model.rename(old, new)

        self.apply(renaming("", {old: new}, {}, merge=True), to_the_model)

    def tag(self):
        name, number = self.rng.choice("st"), self.rng.choice(self.episode.versions.kept).header.version
        change = Change("", edit_versions=partial(history.tagged, tag=name, wanted=str(number), most=9))
        self.apply(change, lambda: self.model.tags.update({name: (number, dict(self.model.places))}))

    def untag(self):
        name = self.rng.choice("st")
        with suppress(NotFoundError):
            self.apply(
                Change("", edit_versions=partial(history.untagged, tag=name)),
                lambda: self.model.tags.pop(name),
            )

    def forget(self):
        self.apply(forgetting(), lambda: None)

    def restore(self):
        versions = self.episode.versions
        wanted = self.rng.choice([*versions.tags, *(str(each.header.version) for each in versions.kept)])
        snapshot, tag = self.at(wanted), versions.tags.get(wanted)
        pinned = {
            role: (revision, self.part(role, revision).manifest)
            for role, revision in (tag.pins if tag else {}).items()
        }
        self.apply(
            restoring(snapshot, pinned),
            lambda: self.model.restore(snapshot.header.version, self.model.tags[wanted][1] if tag else {}),
        )

    def step(self):
        steps = {self.upload: 8, self.move: 6, self.rename: 3, self.restore: 3, self.tag: 2, self.mark: 2}
        steps |= dict.fromkeys((self.remove, self.retire, self.untag), 1) | {
            self.describe: 4,
            self.empty: 0.3,
            self.forget: 0.3,
        }
        before = self.episode
        with suppress(IndexError):  # there was nothing to choose
            self.rng.choices(list(steps), list(steps.values()))[0]()
        self.check_the_past()
        return before


@pytest.mark.parametrize("seed", range(8))
def test_tags_hold_still_and_restores_match_the_model(seed):
    machine = Machine(seed)
    for _ in range(120):
        machine.step()


@pytest.mark.parametrize("seed", range(4))
def test_restoring_the_version_before_a_change_gives_back_every_set_exactly(seed):
    machine = Machine(seed)
    for _ in range(120):
        before, after = machine.step(), machine.episode
        if after.header.version > before.header.version:
            undone = plan(after, restoring(machine.at(str(before.header.version)), {}), LIMITS, 0).new
            assert {role: list(undone.contents[role].items()) for role in ROLES} == {
                role: list(before.contents[role].items()) for role in ROLES
            }
            assert (undone.described, undone.header.words) == (before.described, before.header.words)


@pytest.mark.parametrize("seed", range(4))
def test_named_changes_are_undone_exactly_the_last_first(seed):
    def state(episode):
        sets = {role: list(episode.contents[role].items()) for role in ROLES}
        return sets, episode.snapshot[3:], episode.header.words, episode.versions.tags

    machine = Machine(seed)
    for _ in range(12):
        states = []
        for number in range(8):
            machine.undo_name = f"step-{number}"
            if (before := machine.step()) != machine.episode:
                states.append(state(before))
        trial = copy.deepcopy(machine, {id(machine.episode): machine.episode})
        while steps := trial.episode.versions.steps:
            change = undoing(steps[-1], trial.at(str(steps[-1].version)))
            trial.commit(trial.episode, plan(trial.episode, change, LIMITS, 0).new, {})
            assert state(trial.episode) == states.pop()
            for name, tag in trial.episode.versions.tags.items():
                assert trial.at(name).header.version == tag.version
                assert all(trial.part(*pin).manifest for pin in tag.pins.items())
        machine.undo_name = None
        if machine.step() != machine.episode:
            assert (machine.episode.versions.steps, machine.episode.header.undo_name) == ((), None)

"""The pipeline asks only for what it needs, and the global stage is a module that can be exported."""

import subprocess
import sys
from dataclasses import asdict

import pytest
import torch

from fewsight import pipeline
from fewsight.encoder.features import Features
from fewsight.episode.fit import Support
from fewsight.episode.global_stage import GlobalStage
from fewsight.episode.state import FittedState
from fewsight.results import Options
from tests.fixtures import pinned
from tests.rounding import close


def test_a_query_is_looked_at_closer_only_while_it_is_unsure(model):
    support, queries, asked = pinned.features("shapes"), pinned.features("queries"), []
    state = pipeline.run(
        pipeline.fit(
            model.heads,
            Support(support.embeddings, pinned.SHAPE_LABELS, support.dct_hashes, glances=support.glances),
        )
    )
    fetchers = {
        "glances": lambda rows: queries.glances[rows],
        "queries": lambda rows: (queries[rows], []),
        "patches": lambda places: {at: support.patches[at] for at in places},
    }

    def answer(images, **options):
        asked.clear()
        noting = {
            view: lambda images, view=view: asked.append((view, images)) or fetchers[view](images)
            for view in fetchers
        }
        return pipeline.run(pipeline.answer(model.heads, state, images, Options(**options)), **noting)

    answers = answer([7, 1, 2, 0], tau0=3)
    assert [(each.effort, each.stage) for each in answers] == [
        ("full", "local"),
        ("glance", "global"),
        ("full", "global"),
        ("glance", "global"),
    ]
    assert (answers[1].label, answers[3].label) == ("square", "circle")
    assert asked[:2] == [("glances", [7, 1, 2, 0]), ("queries", [7, 2])]
    assert {pinned.SHAPE_LABELS[at] for at in asked[2][1]} == {"circle", "ring"}
    assert (len(answer([0, 1])), asked) == (2, [("glances", [0, 1])])
    assert (answer([]), asked) == ([], [])


def test_close_calls_are_decided_a_few_at_a_time_and_fetch_the_patches_that_they_lack(model, monkeypatch):
    support, queries, asked = pinned.features("shapes"), pinned.features("queries"), []
    options = {"tau0": 1e9, "transductive": True}
    state, expected = pinned.classified(model, support, pinned.SHAPE_LABELS, **options)
    monkeypatch.setattr(pipeline, "_AT_ONCE", 3)
    answers = pipeline.run(
        pipeline.answer(model.heads, state, list(range(len(queries))), Options(**options)),
        queries=lambda rows: (Features.without_patches(queries.embeddings[rows]), []),
        query_patches=lambda rows: asked.append(rows) or {row: queries.patches[row] for row in rows},
        patches=lambda places: {at: support.patches[at] for at in places},
    )
    assert asked[:2] == [[0, 1, 2], [3, 4, 5]]
    assert list(map(asdict, answers)) == close(list(map(asdict, expected)))


@pytest.mark.parametrize(("task", "method"), [("classify", "ipn"), ("inspect", "icrl")])
def test_a_stored_task_exports_to_a_graph_that_answers_as_it_is_served(model, task, method):
    options = {"method": method, "tau0": 1}
    if task == "classify":
        rejects = pinned.features("queries").embeddings[:1]
        state, answers = pinned.classified(
            model, pinned.features("shapes"), pinned.SHAPE_LABELS, rejects=rejects, **options
        )
        assert [each.unknown for each in answers[:2]] == [True, False]
        inputs = [(each[None],) for each in pinned.features("queries").embeddings]
    else:
        state, answers = pinned.inspected(model, pinned.features("plates"), detail="high", **options)
        inputs = [
            (each[None], *(part.contiguous() for part in pinned.tokens("plate queries", at, "high").tensors))
            for at, each in enumerate(pinned.features("plate queries").embeddings)
        ]
    stage = GlobalStage.of(model.heads, FittedState.from_bytes(state.to_bytes()), Options(**options))
    exported = torch.export.export(stage, inputs[0])
    assert "task.space.prototypes" in exported.state_dict
    graph = exported.module()
    for tensors, answer in zip(inputs, answers, strict=True):
        with torch.no_grad():
            _, probabilities, familiarity, *_ = graph(*tensors)
        assert state.classes[probabilities.argmax()] == answer.label
        assert (float(probabilities.max()), float(familiarity)) == pytest.approx(
            (max(pinned.shares(answer)), answer.familiarity), abs=1e-5
        )


def test_the_shipped_heads_import_neither_the_papers_variants_nor_scipys_large_parts():
    code = """if True:
        import sys
        from fewsight import config, nn, pipeline
        shipped = config.ModelConfig(config.BackboneConfig("conv4"), ccmnet=config.CcmnetConfig())
        nn.Heads(shipped, [8], [config.View("object", 8, 1)])
        print(*{"fewsight.nn.papers", "scipy.special", "scipy.sparse"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []

"""The training loop of every stage: seeded, resumable, and keeping the checkpoint that validates best."""

import math
import random
from pathlib import Path

import torch
from torch.optim import SGD, Adam, Optimizer

from fewsight.errors import FewsightError
from fewsight.model.checkpoint import save_checkpoint
from fewsight_training.progress import console, track
from fewsight_training.recipe import Stage
from fewsight_training.runner.history import Validation, write_history
from fewsight_training.runner.snapshot import Snapshot
from fewsight_training.runner.world import World
from fewsight_training.stages.objective import Metrics, Objective, average


def rate_factor(stage: Stage, step: int) -> float:
    if stage.decay_every:
        return stage.decay ** (step // stage.decay_every)
    return (1 + math.cos(math.pi * step / stage.steps)) / 2


def train(objective: Objective, snapshot: Snapshot, checkpoint: Path, seed: int, world: World) -> None:
    stage = objective.stage
    optimiser = _optimiser(objective)
    rates = [group["lr"] for group in optimiser.param_groups]
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    objective.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_(True)
    backbone = objective.network.backbone
    backbone_learns = any(parameter.requires_grad for parameter in backbone.parameters())

    objective.eval().prepare()
    history = snapshot.restore(objective, optimiser)
    start = history[-1].step if history else 0
    world.wait()
    if history and world.leads:
        console.print(f"Resuming {checkpoint.stem} after step {start}.")
    recent: list[Metrics] = []
    for step in track(range(start, stage.steps), f"Training {checkpoint.stem}", show=world.leads):
        if not recent:
            objective.train()
            backbone.train(backbone_learns)  # a frozen backbone keeps its batch statistics too
        metrics = objective(random.Random(f"{seed} {step} {world.rank}"))
        if not metrics["loss"].isfinite():
            raise FewsightError(
                f"The loss diverged at step {step}; lower the recipe's rate, or set its clip."
            )
        optimiser.zero_grad()
        metrics["loss"].backward()
        world.average_gradients(parameters)
        if stage.clip:
            torch.nn.utils.clip_grad_norm_(parameters, stage.clip)
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * rate_factor(stage, step)
        optimiser.step()
        recent.append({name: value.detach() for name, value in metrics.items()})

        if (step + 1) % stage.validate_every and step + 1 < stage.steps:
            continue
        if world.leads:
            history.append(Validation.of(step + 1, average(recent), objective.eval().validate()))
            if max(history, key=lambda record: record.merit(stage.select_by)) is history[-1]:
                save_checkpoint(objective.network, checkpoint)
            write_history(history, checkpoint)
            snapshot.save(objective, optimiser, history)
            console.print(history[-1].describe())
        recent.clear()
    world.wait()


def _optimiser(objective: Objective) -> Optimizer:
    stage, groups = objective.stage, objective.parameter_groups()
    if stage.optimiser == "sgd":
        return SGD(groups, momentum=0.9, nesterov=True, weight_decay=stage.weight_decay)
    return Adam(groups, weight_decay=stage.weight_decay)

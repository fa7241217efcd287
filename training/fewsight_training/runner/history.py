"""A run's metrics: a JSON Lines log, and its curves as an SVG picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from fewsight_training.stages.objective import Metrics

_WIDTH, _HEIGHT, _MARGIN = 420, 260, 48
_COLOURS = {"train": "#8a94a6", "val": "#2563eb"}


class Validation(BaseModel):
    step: int
    train: dict[str, float]
    val: dict[str, float]

    @classmethod
    def of(cls, step: int, train: Metrics, val: Metrics) -> Self:
        return cls(
            step=step,
            train={k: float(v) for k, v in train.items()},
            val={k: float(v) for k, v in val.items()},
        )

    def merit(self, select_by: str) -> float:
        return -self.val["loss"] if select_by == "loss" else self.val["accuracy"]

    def describe(self) -> str:
        splits = (("train", self.train), ("val", self.val))
        return f"step {self.step}" + "".join(
            f"  {name}: loss {metrics['loss']:.3f}, accuracy {metrics['accuracy']:.1%}"
            for name, metrics in splits
        )


def write_history(history: Sequence[Validation], checkpoint: Path) -> None:
    checkpoint.with_suffix(".jsonl").write_text(
        "".join(f"{record.model_dump_json()}\n" for record in history)
    )
    panels = [_panel(history, metric, place * _WIDTH) for place, metric in enumerate(("loss", "accuracy"))]
    checkpoint.with_suffix(".svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * _WIDTH} {_HEIGHT}" font-family="sans-serif" '
        f'font-size="12"><rect width="100%" height="100%" fill="white"/>{"".join(panels)}</svg>\n'
    )


def _panel(history: Sequence[Validation], metric: str, offset: int) -> str:
    curves = {split: [getattr(record, split)[metric] for record in history] for split in _COLOURS}
    low, high = min(map(min, curves.values())), max(map(max, curves.values()))
    left, right, top, bottom = offset + _MARGIN, offset + _WIDTH - 12, 32, _HEIGHT - 28
    parts = [
        f'<path d="M{left} {top}V{bottom}H{right}" fill="none" stroke="#ccc"/>',
        f'<text x="{left}" y="20" font-weight="bold">{metric}</text>',
        f'<text x="{left - 4}" y="{top + 4}" text-anchor="end">{high:.3f}</text>',
        f'<text x="{left - 4}" y="{bottom}" text-anchor="end">{low:.3f}</text>',
        f'<text x="{right}" y="{bottom + 16}" text-anchor="end">step {history[-1].step}</text>',
    ]
    for place, (split, values) in enumerate(curves.items()):
        xs = (left + (right - left) * record.step / history[-1].step for record in history)
        ys = (bottom - (bottom - top) * (value - low) / (high - low or 1) for value in values)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{_COLOURS[split]}" stroke-width="2"/>')
        parts.append(f'<text x="{right - 70 + 44 * place}" y="20" fill="{_COLOURS[split]}">{split}</text>')
    return "".join(parts)

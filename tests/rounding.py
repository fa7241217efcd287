"""Comparing results that hold floats. Their last bits move from run to run, with the batches that threads form."""

from dataclasses import fields, is_dataclass, replace

import pytest


def same(value):
    """Equals what the same computation gives another time, at any depth."""
    return _approx(value, rel=1e-4, abs=1e-6)


def close(value):
    """Equals what another way of computing it gives, at any depth."""
    return _approx(value, rel=1e-3, abs=1e-4)


def _approx(value, **tolerance):
    if isinstance(value, dict):
        return {key: _approx(item, **tolerance) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_approx(item, **tolerance) for item in value)
    if is_dataclass(value):
        return replace(
            value,
            **_approx(
                {each.name: getattr(value, each.name) for each in fields(value) if each.init}, **tolerance
            ),
        )
    return pytest.approx(value, **tolerance) if isinstance(value, float) else value

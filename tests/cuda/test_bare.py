"""What the card's tests and the encoder's benchmark may import."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = """
import sys
sys.modules.update(pydantic=None, imagecodecs=None)
import numpy, torch

def newly_imported(before={name.partition(".")[0] for name in sys.modules}):
    names = {name.partition(".")[0] for name, module in sys.modules.items() if "-packages" in repr(module)}
    return {name for name in names - before if not name.startswith("_")}

import benchmarks.encoder, tests.cuda.test_card
assert not newly_imported(), newly_imported()
import fewsight.model
"""


def test_the_encoder_needs_only_torch_and_numpy_and_the_heads_neither_pydantic_nor_imagecodecs():
    environment = os.environ | {"PYTHONPATH": "core"}
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=ROOT, env=environment, check=True)

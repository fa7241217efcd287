"""A text tower for inference, and its tokenizer, read straight from their published files."""

import json
import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from fewsight.backbones.architectures import TextTower
from fewsight.backbones.hub import TOKENIZER, TOKENIZER_CONFIG, read_rows, read_weights
from fewsight.backbones.vit import Published, Settings, linear_layer, read_affine, read_blocks, read_norm

Window = list[int]
"""As many tokens as the tower has positions: some text, its end, and padding."""


class TextTransformer(nn.Module):
    """Takes tokens' vectors [text, token, channel]. There is no mask: it was trained to read the padding too."""

    positions: Tensor

    def __init__(self, tower: TextTower, config: Settings, weights: Published) -> None:
        super().__init__()
        names = {part: tower.prefix + name for part, name in tower.names.items()}
        settings = tower.settings(config)
        self.register_buffer("positions", weights[names["pos_embed"]].float())
        self.length, self.channels = self.positions.shape
        self.blocks = read_blocks(weights, names, settings)
        self.norm = read_norm(weights, names["norm"], settings)
        self.head = linear_layer(*read_affine(weights, names["head"]))

    def transform(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x

    def pool(self, x: Tensor) -> Tensor:  # [text, channel]
        pooled: Tensor = self.head(self.norm(x[:, -1]))
        return pooled

    def forward(self, tokens: Tensor) -> Tensor:
        return self.pool(self.transform(tokens + self.positions))


def load_text_tower(folder: Path, tower: TextTower, config: Settings) -> TextTransformer:
    vocabulary = tower.prefix + tower.names["vocabulary"]
    weights = read_weights(folder, lambda name: name.startswith(tower.prefix) and name != vocabulary)
    return TextTransformer(tower, config, weights).eval().requires_grad_(False)


class Vocabulary:
    """Text to tokens, and tokens to their vectors. Those are half of the file, and are read only as needed."""

    def __init__(self, folder: Path, tower: TextTower, length: int) -> None:
        from tokenizers import Tokenizer  # the encoders need only torch and NumPy

        self._folder, self._name, self._length = folder, tower.prefix + tower.names["vocabulary"], length
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # a user's "<eos>" is five characters
        special = json.loads((folder / TOKENIZER_CONFIG).read_bytes())
        end, pad = (self._tokenizer.token_to_id(special[role]) for role in ("eos_token", "pad_token"))
        if end is None or pad is None:
            raise ValueError(f"{TOKENIZER_CONFIG} names a token that {TOKENIZER} lacks")
        self._ending: list[int] = [end, *[pad] * (length - 1)]

    def windows(self, text: str) -> list[Window]:
        """In lower case, as the tower was trained. Text that doesn't fit one window is cut into equal parts."""
        encodable = text.lower().encode(errors="replace").decode()  # JSON can hold half a surrogate pair
        tokens = self._tokenizer.encode(encodable, add_special_tokens=False).ids
        count = max(1, math.ceil(len(tokens) / (self._length - 1)))
        cuts = pairwise(len(tokens) * part // count for part in range(count + 1))
        return [(tokens[start:stop] + self._ending)[: self._length] for start, stop in cuts]

    def vectors(self, windows: Sequence[Window]) -> Tensor:  # [window, token, channel]
        rows, places = torch.tensor(windows).unique(return_inverse=True)
        found: Tensor = torch.stack(read_rows(self._folder, self._name, rows.tolist())).float()[places]
        return found

"""Words as evidence: how well each class's description fits a query, by the second encoder's own two towers."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.evidence import log_ratio, of_truth
from fewsight.nn.fitted import Fitted

_SCALE = 100.0  # of the cosines between an image and a text, at which known words are about as sure as right
_KNOWN_DISTANCE = 0.14  # one less the cosine between two texts, up to which the text tower seems to know them
# The words' weight is one of these shares of that, each about as likely beforehand. Zero is for words that mislead.
_WEIGHTS = (0.0, 0.15, 0.35, 0.6, 1.0, 1.4)
_IMAGES_WEIGHTS = (0.5, 0.7, 0.9)  # words and images partly say the same, so the images may have to give way
_USUAL_WEIGHT = 0.7
_UNFAMILIAR = 0.05  # the cosine at which a familiarity is 0.05
_FAMILIARITY_SLOPE = 120  # of its log-odds


@dataclass(eq=False)
class Words(Fitted):
    start: int  # the channel of an embedding at which the view that compares with texts begins
    texts: Tensor  # [class, channel]: unit vectors, or zero for a class without a description
    scale: Tensor  # []
    offsets: Tensor  # [class]
    of_images: Tensor  # []: the factor on the images' logits
    share: Tensor  # []: of the decision

    @classmethod
    def alone(cls, start: int, texts: Tensor) -> Self:
        """No label can test the words. But jargon scatters in the texts' space, and its cosines are mostly noise."""
        one = texts.new_ones(())
        distance = (texts - texts.mean(0)).square().sum() / max(1, len(texts) - 1)
        scale = _SCALE * _KNOWN_DISTANCE / distance.clamp_min(_KNOWN_DISTANCE)
        return cls(start, texts, scale, texts.new_zeros(len(texts)), one, one.clone())

    @classmethod
    def fit(
        cls, start: int, texts: Tensor, embeddings: Tensor, truth: Tensor, logits: Tensor, misfiled: Tensor
    ) -> "Words":
        """Weigh the words by the support's labels. `logits` [row, class with images] are the left-out images'."""
        way, is_described = logits.shape[1], texts.any(1)
        cosines = cls.alone(start, texts).cosines(embeddings)
        # Some texts fit every image of a domain better than others do. With few classes, the mean says little of that.
        usual = cosines.mean(0).lerp(cosines[:, is_described].mean(), 1 / way)

        def weighing(weight: Tensor, of_images: Tensor) -> "Words":
            scale = _SCALE * weight
            said = (scale * (cosines - usual))[:, is_described]
            # A class of which nothing is said gets what the others do on average.
            neutral = (said.logsumexp(1) - is_described.sum().log()).mean()
            offsets, sway = torch.where(is_described, -scale * usual, neutral), said.std(correction=0)
            share = sway / (sway + of_images * logits.std(correction=0)).clamp_min(1e-6)
            return cls(start, texts, scale, offsets, of_images, share)

        grid = torch.cartesian_prod(texts.new_tensor(_WEIGHTS), texts.new_tensor(_IMAGES_WEIGHTS))
        padded = F.pad(logits, (0, len(texts) - way))
        right = [of_truth(weighing(*pair).joined(padded, cosines)[:, :way], truth) for pair in grid]
        weight, of_images = log_ratio(torch.stack(right), misfiled, way).softmax(0) @ grid
        # A class without images has nothing else to go by, whatever the other classes' words are worth.
        return weighing(weight.clamp_min(_USUAL_WEIGHT if len(texts) > way else 0), of_images)

    def forward(self, logits: Tensor, embeddings: Tensor) -> Tensor:  # [query, class]
        return self.joined(logits, self.cosines(embeddings))

    def joined(self, logits: Tensor, cosines: Tensor) -> Tensor:  # [query, class]
        return self.of_images * logits + self.scale * cosines + self.offsets

    def cosines(self, embeddings: Tensor) -> Tensor:  # [query, class]
        return embeddings[:, self.start : self.start + self.texts.shape[1]].float() @ self.texts.T

    def familiarity(self, cosines: Tensor) -> Tensor:  # [query]
        """Of a query to a class that has no images, from its cosine to that class's text."""
        return (_FAMILIARITY_SLOPE * (cosines - _UNFAMILIAR) + cosines.new_tensor(0.05).logit()).sigmoid()

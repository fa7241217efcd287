"""The CUDA path against the reference: PYTHONPATH=core python -m unittest -v tests.cuda.test_card

It needs no network, no pytest and no installation. The same checks run on the CPU, at a tiny size and without streams
or graphs, so that they are known to work before they meet a card.
"""

import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import torch
import torch.nn.functional as F

from fewsight.encoder import Encoder, find_device
from fewsight.encoder.cuda import BATCH_SIZES, CudaEncoder
from fewsight.encoder.lanes import GraphLane, Lane
from fewsight.results import Options
from tests.cuda.seeded import (
    PUBLISHED,
    TINY_DINOV2,
    TINY_SIGLIP,
    EncoderWeights,
    config_of,
    pictures,
    second_encoder,
    text_encoder,
    transformer,
    without_hashes,
)

CPU = torch.device("cpu")


def assert_same_rows(ours, theirs):
    """Random weights make all images rather alike, so each must also be nearest to its own."""
    ours, theirs = (F.normalize(each.cpu().flatten(1).float()) for each in (ours, theirs))
    cosines = ours @ theirs.T
    assert cosines.diagonal().min() > 0.999, cosines.diagonal()
    assert cosines.argmax(1).tolist() == list(range(len(ours)))


def assert_same_images(features, expected):
    assert_same_rows(features.embeddings, expected.embeddings)
    assert_same_rows(features.patches, expected.patches)


class Checks:
    def setUp(self):
        self.enterContext(without_hashes())
        self.enterContext(patch("fewsight.encoder.cuda.BATCH_SIZES", self.batch_sizes))

    def encoder(self, weights, lane=None):
        return CudaEncoder(weights, find_device(self.device), lane or self.lane)

    @contextmanager
    def needing_packages(self):
        try:
            yield
        except ModuleNotFoundError as error:
            if error.name.startswith("fewsight"):
                raise
            self.skipTest(f"needs {error.name}")

    def test_every_batch_size_matches_the_reference_from_several_threads(self):
        for shape in self.shapes:
            weights, pixels = EncoderWeights.of(shape), pictures(self.batch_sizes[-1] + 2, shape.image_size)
            expected, encoder = Encoder(weights, CPU).encode(pixels), self.encoder(weights)
            assert encoder.max_batch == self.batch_sizes[-1]
            with ThreadPoolExecutor(4) as pool:
                batches = list(pool.map(encoder.encode, (pixels[start:] for start in range(len(pixels)))))
            for start, features in enumerate(batches):
                assert_same_images(features, expected[start:])

    def test_the_second_encoder_matches_the_reference_while_the_first_runs(self):
        (first, second), device = self.shapes, find_device(self.device)
        count, weights = self.batch_sizes[-1] + 2, EncoderWeights.of(first)
        for_first, pixels = pictures(2, first.image_size), pictures(count, second.image_size)
        expected_first, beside = Encoder(weights, CPU).encode(for_first), self.encoder(weights)
        expected = second_encoder(second, CPU, "float32").embed(pixels)
        encoder = second_encoder(second, device, "float16")
        assert encoder.max_batch == self.batch_sizes[-1]
        with ThreadPoolExecutor(4) as pool:
            batches = list(
                pool.map(lambda at: (encoder.embed(pixels[at:]), beside.encode(for_first)), range(count))
            )
        for start, (embeddings, features) in enumerate(batches):
            assert (embeddings.dtype, embeddings.device) == (torch.float16, device)
            assert_same_rows(embeddings, expected[start:])
            assert_same_images(features, expected_first)
        assert encoder.activate(pixels[:2]).summaries.shape == (2, 4 * second.width)

    def test_the_text_tower_matches_the_cpus_while_the_first_encoder_runs(self):
        (first, second), texts = self.shapes, ["cat", "a rusty bolt", "speed limit 30", "long " * 40]
        with self.needing_packages():
            expected = text_encoder(second, CPU)(texts)
        weights, pixels = EncoderWeights.of(first), pictures(2, first.image_size)
        expected_first, beside = Encoder(weights, CPU).encode(pixels), self.encoder(weights)
        encoder = text_encoder(second, find_device(self.device))
        with ThreadPoolExecutor(4) as pool:
            vectors, features = zip(
                *pool.map(lambda text: (encoder([text]), beside.encode(pixels)), texts), strict=True
            )
        torch.testing.assert_close(torch.cat(vectors), expected, atol=1e-4, rtol=0)
        assert_same_rows(torch.cat(vectors), expected)
        for each in features:
            assert_same_images(each, expected_first)

    def test_an_image_of_any_shape_is_scanned_as_by_the_reference(self):
        for shape in self.shapes:
            weights, (pixels,) = EncoderWeights.of(shape), pictures(1, 3 * shape.patch, 7 * shape.patch)
            expected_tokens, expected = Encoder(weights, CPU).scan(pixels, whole=True)
            tokens, features = self.encoder(weights).scan(pixels, whole=True)
            assert tokens.shape == (3, 7, 2, shape.width)
            assert F.cosine_similarity(tokens.cpu().float(), expected_tokens.float(), dim=-1).min() > 0.999
            assert_same_images(features, expected)

    def test_the_lanes_that_follow_a_failed_capture_are_sound(self):
        class Cramped(self.lane):
            def _prepare(self, forward, pixels):
                def failing(batch):
                    features = forward(batch)
                    if len(batch) > 2 and (not batch.is_cuda or torch.cuda.is_current_stream_capturing()):
                        raise torch.OutOfMemoryError
                    return features

                return super()._prepare(failing, pixels)

        weights, pixels = EncoderWeights.of(self.shapes[0]), pictures(7, self.shapes[0].image_size)
        expected, encoder = Encoder(weights, CPU).encode(pixels), self.encoder(weights, Cramped)
        assert encoder.max_batch == 2
        for _ in range(encoder.streams):
            assert_same_images(encoder.encode(pixels), expected)

    def test_the_heads_answer_as_on_the_cpu(self):
        with self.needing_packages():
            from fewsight.episode.state import FittedState
            from fewsight.model import Model
            from fewsight.model.network import Network

        shape, answers = self.shapes[0], []
        torch.manual_seed(0)
        network = Network(config_of(shape), transformer(shape)).eval()
        features = Encoder(network, CPU).encode(pictures(18, shape.image_size, classes=3))
        for make in (lambda: Encoder(network, CPU), lambda: self.encoder(network)):
            (model := Model(network, make())).warm_up()
            fitted = model.fit(features.embeddings[:12], "abc" * 4)
            state = FittedState.from_bytes(fitted.to_bytes(), model.device)
            answers.append(
                [
                    answer
                    for options in (Options(tau0=1e9, transductive=True), Options(method="ipn", tau0=1e9))
                    for answer in model.predict(state, features[12:], features.patches.__getitem__, options)
                ]
            )
        for expected, answer in zip(*answers, strict=True):
            assert answer.label == expected.label
            assert abs(answer.confidence - expected.confidence) < 0.01


@unittest.skipUnless(torch.cuda.is_available(), "needs a CUDA device")
class OnCuda(Checks, unittest.TestCase):
    device, lane, batch_sizes = "cuda", GraphLane, BATCH_SIZES
    shapes = (PUBLISHED["dinov2-small"], PUBLISHED["siglip2-base"])


class OnCpu(Checks, unittest.TestCase):
    device, lane, batch_sizes = "cpu", Lane, (1, 2, 4)
    shapes = (TINY_DINOV2, TINY_SIGLIP)

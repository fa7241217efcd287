"""What one would run instead: LitServe with batching, `transformers` in float32, Pillow, and mean prototypes.

`--kind int8` is the fastest peer: the same model in ONNX Runtime's int8. `--kind siglip` is the most accurate one:
logistic regression on SigLIP 2.
A request is multipart with an `image`. With a `label` too, the image joins that class's prototype.
"""

import argparse
import os
from pathlib import Path

import litserve
import numpy as np
import torch
import torch.nn.functional as F
from fastapi import Request
from PIL import Image, ImageOps
from transformers import AutoModel, SiglipVisionModel

from fewsight.nn.grouping import Grouping
from fewsight_training.evaluation.baselines import logistic_layer

BACKBONE = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
SIGLIP = "google/siglip2-base-patch16-224"
SIGLIP_REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
GRAPH = Path("int8.onnx")  # in the server's scratch folder


class MeanPrototypes(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.model = self.load(device)
        self.mean = 255 * torch.tensor([0.485, 0.456, 0.406], device=device)
        self.std = 255 * torch.tensor([0.229, 0.224, 0.225], device=device)
        self.sums: dict[str, torch.Tensor] = {}

    def load(self, device: str):
        model = AutoModel.from_pretrained(BACKBONE, revision=REVISION).to(device).eval()
        return lambda pixels: model(pixel_values=pixels).pooler_output

    def decode_request(self, request: Request) -> tuple[np.ndarray, str | None]:
        image = ImageOps.exif_transpose(Image.open(request["image"].file)).convert("RGB")
        return np.asarray(image.resize((224, 224), Image.Resampling.BICUBIC)), request.get("label")

    def batch(self, inputs: list) -> list:
        return inputs

    def embed(self, inputs: list) -> torch.Tensor:
        pixels = torch.from_numpy(np.stack([image for image, _ in inputs])).to(self.mean.device)
        return F.normalize(self.model(((pixels - self.mean) / self.std).permute(0, 3, 1, 2)), dim=1)

    @torch.inference_mode()
    def predict(self, inputs: list) -> list[str]:
        embeddings = self.embed(inputs)
        for embedding, (_, label) in zip(embeddings, inputs, strict=True):
            if label:
                self.sums[label] = self.sums.get(label, 0) + embedding
        labels, prototypes = list(self.sums), F.normalize(torch.stack(list(self.sums.values())), dim=1)
        return [labels[nearest] for nearest in (embeddings @ prototypes.T).argmax(1).tolist()]

    def encode_response(self, output: str) -> dict:
        return {"predictions": [{"label": output}]}


class LogisticRegression(MeanPrototypes):
    """The first query ends a support and fits it. A label after that begins a new one."""

    def setup(self, device: str) -> None:
        model = SiglipVisionModel.from_pretrained(SIGLIP, revision=SIGLIP_REVISION).to(device).eval()
        self.model = lambda pixels: model(pixel_values=pixels).pooler_output
        self.mean = self.std = torch.full((3,), 127.5, device=device)
        self.support: dict[str, list[torch.Tensor]] = {}

    @torch.inference_mode()
    def predict(self, inputs: list) -> list[str]:
        embeddings, label = self.embed(inputs), inputs[0][1]
        if label:  # the support is sent one image at a time
            self.support.setdefault(label, []).append(embeddings)
            return [label]
        if self.support:
            classes = list(map(torch.cat, self.support.values()))
            grouping = Grouping(torch.tensor(list(map(len, classes)), device=embeddings.device))
            self.labels, self.layer, self.support = (
                list(self.support),
                logistic_layer(torch.cat(classes), grouping),
                {},
            )
        return [self.labels[best] for best in F.linear(embeddings, *self.layer).argmax(1).tolist()]


class Int8(MeanPrototypes):
    def load(self, device: str):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        torch.set_num_threads(1)  # or its idle threads would spin beside the runtime's
        if not GRAPH.exists():
            export()
        session = onnxruntime.InferenceSession(GRAPH)

        def run(pixels: torch.Tensor) -> torch.Tensor:
            outputs = (
                session.run(["pooled"], {"pixels": image[None].contiguous().numpy()})[0] for image in pixels
            )
            return torch.from_numpy(np.concatenate(list(outputs)))

        return run


def export() -> None:
    """By ONNX Runtime's own recipe for transformers: fuse, then quantise dynamically."""
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(BACKBONE, revision=REVISION, attn_implementation="eager")

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            return self.model(pixel_values=pixels).pooler_output

    names = {"input_names": ["pixels"], "output_names": ["pooled"]}
    torch.onnx.export(Pooled().eval(), (torch.zeros(1, 3, 224, 224),), "exported.onnx", dynamo=False, **names)
    optimize_model("exported.onnx", "vit", num_heads=6, hidden_size=384, opt_level=1).save_model_to_file(
        "fused.onnx"
    )
    options = {"DefaultTensorType": 1}  # float, for the fused operators' outputs
    quantize_dynamic(
        "fused.onnx",
        GRAPH,
        ["MatMul", "Attention"],
        per_channel=True,
        reduce_range=True,
        extra_options=options,
    )


KINDS = {"plain": MeanPrototypes, "int8": Int8, "siglip": LogisticRegression}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--kind", choices=KINDS, default="plain")
    arguments = parser.parse_args()
    # The shortest wait that still fills batches under load, so that a lone request isn't held up.
    api = KINDS[arguments.kind](max_batch_size=8 if arguments.device == "cpu" else 32, batch_timeout=0.002)
    server = litserve.LitServer(api, accelerator=arguments.device, devices=1, timeout=False)
    server.run("127.0.0.1", arguments.port, log_level="warning", generate_client_file=False)

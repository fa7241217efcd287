"""What one would run instead: LitServe with batching, `transformers` in float32, Pillow, and mean prototypes.

A request is multipart with an `image`. With a `label` too, the image joins that class's prototype.
"""

import argparse

import litserve
import numpy as np
import torch
import torch.nn.functional as F
from fastapi import Request
from PIL import Image, ImageOps
from transformers import AutoModel

BACKBONE = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"


class MeanPrototypes(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.model = AutoModel.from_pretrained(BACKBONE, revision=REVISION).to(device).eval()
        self.mean = 255 * torch.tensor([0.485, 0.456, 0.406], device=device)
        self.std = 255 * torch.tensor([0.229, 0.224, 0.225], device=device)
        self.sums: dict[str, torch.Tensor] = {}

    def decode_request(self, request: Request) -> tuple[np.ndarray, str | None]:
        image = ImageOps.exif_transpose(Image.open(request["image"].file)).convert("RGB")
        return np.asarray(image.resize((224, 224), Image.Resampling.BICUBIC)), request.get("label")

    def batch(self, inputs: list) -> list:
        return inputs

    @torch.inference_mode()
    def predict(self, inputs: list) -> list[str]:
        pixels = torch.from_numpy(np.stack([image for image, _ in inputs])).to(self.mean.device)
        output = self.model(pixel_values=((pixels - self.mean) / self.std).permute(0, 3, 1, 2))
        embeddings = F.normalize(output.pooler_output, dim=1)
        for embedding, (_, label) in zip(embeddings, inputs, strict=True):
            if label:
                self.sums[label] = self.sums.get(label, 0) + embedding
        labels, prototypes = list(self.sums), F.normalize(torch.stack(list(self.sums.values())), dim=1)
        return [labels[nearest] for nearest in (embeddings @ prototypes.T).argmax(1).tolist()]

    def encode_response(self, output: str) -> dict:
        return {"predictions": [{"label": output}]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    # The shortest wait that still fills batches under load, so that a lone request isn't held up.
    api = MeanPrototypes(max_batch_size=8 if arguments.device == "cpu" else 32, batch_timeout=0.002)
    server = litserve.LitServer(api, accelerator=arguments.device, devices=1, timeout=False)
    server.run("127.0.0.1", arguments.port, log_level="warning", generate_client_file=False)

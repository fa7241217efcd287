"""Where the CPU path's time goes on one core, against that core's limits: python -m benchmarks.operators

The limits are the best that a product which fits the cache reaches there, measured in turns with the graph.
"""

import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from fewsight.encoder.graph import Graph, image_graphs
from fewsight.encoder.outliers import calibrate
from fewsight.encoder.sessions import onnxruntime
from fewsight.model.checkpoint import load_checkpoint

RUNS = 40
SIDE = 512


def session(graph: bytes, profile: Path | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_profiling, options.profile_file_prefix = bool(profile), str(profile)
    return onnxruntime.InferenceSession(graph, options)


def product(*, exact: bool) -> onnxruntime.InferenceSession:
    graph = Graph()
    output = graph.linear("x", torch.randn(2 * SIDE, SIDE), torch.zeros(2 * SIDE), exact=exact)
    return session(graph.serialise({"x": SIDE}, [output]))


def main() -> None:
    backbone = load_checkpoint("default").backbone
    reference = calibrate(backbone, 224)
    image = reference.pixels[:1]
    inputs = {"patches": backbone.patchify(image).numpy(), "positions": backbone.positions.numpy()}
    products, x = (
        {"int8": product(exact=False), "float32": product(exact=True)},
        {"x": torch.randn(1, SIDE, SIDE).numpy()},
    )
    seconds, spent = {name: [] for name in products}, Counter()
    with tempfile.TemporaryDirectory() as folder:
        graphs = image_graphs(backbone, reference.outliers)
        first, second = (session(graph, Path(folder, str(n))) for n, graph in enumerate(graphs))
        for _ in range(RUNS):
            second.run(None, {"stream": first.run(None, inputs)[-1]})
            for name, each in products.items():
                began = time.perf_counter()
                each.run(None, x)
                seconds[name].append(time.perf_counter() - began)
        for half in (first, second):
            for event in json.loads(Path(half.end_profiling()).read_text()):
                if event["cat"] == "Node":
                    spent[event["args"]["op_name"]] += event["dur"] / 1e6 / RUNS

    peak = {name: 2 * SIDE**3 / min(times) for name, times in seconds.items()}
    tokens, width, blocks = 1 + backbone.side**2, backbone.channels, len(backbone.blocks)
    of_a_block = 12 * tokens * width**2
    work = {
        "DynamicQuantizeMatMul": ((blocks - 1) * of_a_block, "int8"),
        "Attention": (blocks * 2 * tokens**2 * width, "float32"),
        "Gemm": (of_a_block + tokens * backbone.patch_embed.in_features * width, "float32"),
    }
    print("| Operator | ms | Of the limit |\n| --- | --- | --- |")
    for name, took in spent.most_common(6):
        macs, kind = work.get(name, (0, ""))
        print(
            f"| {name} | {1000 * took:.1f} | {f'{macs / took / peak[kind]:.0%} of {kind}' if macs else ''} |"
        )
    share = sum(macs for macs, _ in work.values()) / spent.total() / peak["int8"]
    print(f"| All | {1000 * spent.total():.1f} | {share:.0%} of int8 |")
    print(
        "\nLimits, in billions of multiply-adds a second:",
        {name: round(rate / 1e9) for name, rate in peak.items()},
    )


if __name__ == "__main__":
    main()

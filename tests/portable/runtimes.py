"""An exported model in each runtime that the manual names. Each takes a file and arrays, and gives their outputs."""

import base64
from contextlib import ExitStack
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np

from fewsight.encoder.amx import openvino
from fewsight.encoder.sessions import onnxruntime
from tests.programs import ONNXRUNTIME_WEB, lacking
from tests.web.browser import chromium

_IN_THE_PAGE = """async (images) => {
  const session = await ort.InferenceSession.create("model.onnx"), answers = [];
  for (const [data, shape] of images) {
    const image = new ort.Tensor("uint8", Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0)), shape);
    const outputs = Object.entries(await session.run({ image }));
    answers.push(outputs.map(([name, { data, dims }]) => [name, Array.from(data, Number), dims]));
  }
  return answers;
}"""


def in_onnx_runtime(path, images):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    return [dict(zip(names, session.run(None, {"image": image}), strict=True)) for image in images]


def in_openvino(path, images):
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    names = ("probabilities", "decision", "familiarity", "anomaly", "heatmap", "boxes", "score")
    outputs = {name: output for output in model.outputs for name in output.names if name in names}
    answers = (model({"image": image}) for image in images)
    return [{name: answer[output] for name, output in outputs.items()} for answer in answers]


def in_a_browser(path, images):
    if not ONNXRUNTIME_WEB.is_dir():
        lacking("onnxruntime-web")

    class Files(SimpleHTTPRequestHandler):
        def translate_path(self, asked):
            return str(path if asked == "/model.onnx" else ONNXRUNTIME_WEB / asked[1:])

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server, chromium() as browser, ExitStack() as stack:
        Thread(target=server.serve_forever).start()
        stack.callback(server.shutdown)
        (page := browser.new_page()).goto(f"http://127.0.0.1:{server.server_port}/")
        page.add_script_tag(url="ort.wasm.min.js")
        answers = page.evaluate(
            _IN_THE_PAGE, [[base64.b64encode(e.tobytes()).decode(), e.shape] for e in images]
        )
    return [{name: np.reshape(data, shape) for name, data, shape in answer} for answer in answers]


RUNTIMES = [in_onnx_runtime, in_openvino, in_a_browser]

"""A fitted episode as one ONNX file, traced from the modules that serve it."""

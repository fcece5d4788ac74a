"""Reading and writing models, in each of ONNX's forms."""

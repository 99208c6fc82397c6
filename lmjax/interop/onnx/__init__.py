"""Writing models as ONNX graphs, and reading the folders that hold them."""

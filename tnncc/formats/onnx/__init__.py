"""The ONNX importer. ONNX's opset history stays in here."""

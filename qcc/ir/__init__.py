"""Types, expressions, the tensor and loop IRs, their analyses, and the interpreter."""

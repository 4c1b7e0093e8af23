"""The text that `qcc compile` writes: a header, one C file that needs nothing else, and a manifest."""

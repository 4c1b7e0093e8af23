"""What `qcc quantize` and `qcc eval` do. It needs the extra `models`, and is no public interface."""

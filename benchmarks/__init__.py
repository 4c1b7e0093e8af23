"""Times qcc beside the libraries that it must beat. `python -m benchmarks --help` says how."""

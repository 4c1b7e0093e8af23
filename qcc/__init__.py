"""A compiler for quantized tensor operators on CPUs."""

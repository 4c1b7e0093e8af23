"""Contractions: recognise them, pick an instruction, stage their operands, and choose tiles and layouts."""

"""Contractions as GEMMs: operands, dot instructions, weight layouts, microkernels and cache blocks."""

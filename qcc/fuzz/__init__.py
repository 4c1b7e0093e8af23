"""Differential fuzzing: generated programs and inputs, with the interpreter as the oracle."""

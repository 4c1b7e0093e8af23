"""What stands behind `Facts`: ranges, the prover and the simplifier."""

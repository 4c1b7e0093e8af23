"""How `prepare` stores a contraction's bound columns."""

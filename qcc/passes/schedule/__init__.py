"""Every decision about how an op runs. Only this folder reads `Tuning` and the off switches."""

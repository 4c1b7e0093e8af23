"""What `qcc bench` measures: this machine's limits, and an op's time and work."""

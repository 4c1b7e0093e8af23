"""From the tensor IR to the loop IR. `pipeline.py` lists the passes in order."""

"""Makes the training step fast on a GPU. It builds on `step.py`, which knows nothing of it."""

"""Networks that learn from a frozen vision transformer, conditioned on a code for each image."""

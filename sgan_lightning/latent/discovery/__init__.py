"""Finding directions in a latent space, with labels or without."""

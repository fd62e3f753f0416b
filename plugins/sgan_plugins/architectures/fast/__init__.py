"""The networks of the recipe `fast`: as much of StyleGAN2 as pays for itself in a short run."""

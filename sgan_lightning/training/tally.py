from sgan_lightning.training.divergence import DivergedError as DivergedError

# demo/fast on few images, with adaptive pseudo augmentation (Jiang et al., 2021) in the place of ADA.
extends: demo/fast
data: {max_images: 200}
augmentations:
  ada: null
  apa: {adjust_kimg: 100}

# StyleGAN3-T on MetFaces at 1024 px; give the FFHQ model as train.init_from (Karras et al., 2021, figure 5).
extends: stylegan3-t
data: {resolution: 1024, channels: 3, mirror: true, resize_filter: lanczos, expected_images: 1336}
regularizers:
  r1: {gamma: 6.6}
augmentations:
  ada: {max_p: null}
train: {kimg: 5000, batch: 32, init_from: '???'}

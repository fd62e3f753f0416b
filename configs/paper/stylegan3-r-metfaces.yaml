# StyleGAN3-R on MetFaces at 1024 px; give the FFHQ model as train.init_from (Karras et al., 2021, figure 5).
extends: stylegan3-r
data: {resolution: 1024, channels: 3, mirror: true, resize_filter: lanczos, expected_images: 1336}
regularizers:
  r1: {gamma: 3.3}
augmentations:
  ada: {max_p: null}
train: {kimg: 5000, batch: 32, init_from: '???'}

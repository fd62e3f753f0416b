# StyleGAN3-R (Karras et al., 2021): alias-free under rotation as well as translation.
variant: {name: stylegan3}
generator:
  name: stylegan3
  kernel: 1
  radial_filters: true
  channel_base: 65536
  channel_max: 1024
discriminator: {name: stylegan2, channel_base: 32768}
loss: {name: nonsaturating}
regularizers:
  r1: {}
augmentations:
  blur: {}
  ada: {}
metrics:
  fid: {}

transfer:
  augmentations:
    blur: {sigma: 0}
    ada: {adjust_kimg: 100}
  train: {kimg: 1000}

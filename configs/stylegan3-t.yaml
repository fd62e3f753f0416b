# StyleGAN3-T (Karras et al., 2021): alias-free, so that details move with the objects they belong to.
variant: {name: stylegan3}
generator: {name: stylegan3}
discriminator: {name: stylegan2, channel_base: 32768}
loss: {name: nonsaturating}
regularizers:
  r1: {}
augmentations:
  ada: {}
metrics:
  fid: {}

transfer:
  augmentations:
    ada: {adjust_kimg: 100}
  train: {kimg: 1000}

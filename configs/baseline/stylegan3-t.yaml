# StyleGAN3-T with all 14 layers, narrow and in float32: what its speed is measured on.
extends: stylegan3-t
data: {source: sample, resolution: 32, channels: 3}
generator: {channel_base: 1024, channel_max: 32, conv_clamp: null, half_resolutions: 0}
discriminator: {channel_base: 1024, channel_max: 32, conv_clamp: null, half_resolutions: 0}
metrics:
  fid: null
  fd_resnet18: {samples: 5000}
train: {kimg: 100, batch: 8}

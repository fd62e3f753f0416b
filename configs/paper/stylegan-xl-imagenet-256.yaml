# StyleGAN-XL on ImageNet at 256 px, passing through its 16 to 128 px models (Sauer et al., 2022).
extends: stylegan-xl
data:
  resolution: 256
  channels: 3
  conditional: true
  mirror: true
  resize_filter: lanczos
  expected_images: 1281167
variant:
  stage_kimg: 10000  # the authors end a stage when its FID stops falling; this is their commands' limit
  ema_half_life_kimg: {by: resolution, values: {16: 640, 128: 80, 512: 40}}
generator: {kernel: 1, radial_filters: true}  # the released stem; the heads stay 3×3
regularizers:
  guidance:
    # The paper's 8, beside a loss summed over 8 images. The classes must be in ImageNet's order.
    weight: {by: resolution, values: {16: 0, 64: 1}}
    backbone: {model: deit_small_distilled_patch16_224.fb_in1k, size: 224}
    head: pretrained
train:
  kimg: 50000
  batch: {by: resolution, values: {16: 2048, 128: 256, 512: 128}}

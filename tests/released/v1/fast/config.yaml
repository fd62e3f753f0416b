seed: 0
data:
  source: sample
  resolution: 16
  channels: 1
  conditional: true
  mirror: false
  split: null
  subset: null
  revision: null
  image_column: null
  label_column: null
  resize_filter: nearest
  fit: crop
  background: white
  max_images: 22
  expected_images: null
  cache: auto
variant:
  name: fast
  mixing: 0.5
  generator_lr:
    by: kimg
    values:
      100: 0.005
      400: 0.0025
      1600: 0.00125
      6400: 0.000625
    shape: linear
  discriminator_lr:
    by: kimg
    values:
      100: 0.02
      400: 0.01
      1600: 0.005
      6400: 0.0025
    shape: linear
  first: discriminator
  share_fakes: true
  ema_half_life_kimg: 50
  ema_rampup: 0.1
  beta1: 0
  beta2: 0.99
  discriminator_repeats: 1
  fresh_reals: false
generator:
  name: fast
  z_dim: 8
  w_dim: 8
  mapping_layers: 2
  mapping_lr_multiplier: 0.1
  channel_base: 64
  channel_max: 8
  taps:
  - 1
  - 1
  clip: true
  half_resolutions: 4
discriminator:
  name: fast
  channel_base: 64
  channel_max: 8
  taps:
  - 1
  - 1
  group_size: 4
  half_resolutions: 4
loss:
  name: nonsaturating
regularizers:
  r1:
    gamma: 0.0128
    interval: 16
augmentations:
  ada:
    transforms:
      xflip: 1.0
      xint: 1.0
      scale: 1.0
      aniso: 1.0
      xfrac: 1.0
      brightness: 1.0
      contrast: 1.0
      hue: 1.0
      saturation: 1.0
    target: 0.6
    p: 0
    max_p: 0.8
    adjust_kimg: 100.0
    interval: 4
    filtered: true
metrics: {}
train:
  kimg: 0.016
  batch: 4
  micro_batch: 4
  init_from: null
  max_seconds: null
  log_every_kimg: 1
  sample_every_kimg: 4.0
  evaluate_every_kimg: 16.0
  best_by: null
  checkpoint_every_kimg: 16.0
  checkpoint_every_seconds: 600
  keep_latest: 3
  keep_milestones: 8
  workers: auto
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  benchmark: true
  deterministic: false
  detect_anomaly: false
  profiler: null
  compile: false
  cuda_graphs: false
  triton: false
wandb:
  mode: disabled
  project: sgan-lightning
  entity: null
  name: null
  group: null
  tags: []
  log_model: false

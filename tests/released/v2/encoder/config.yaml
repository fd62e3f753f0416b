seed: 0
data:
  source: own-samples
  resolution: 16
  channels: 1
  conditional: false
  mirror: false
  balance: false
  kind: null
  split: null
  subset: null
  revision: null
  image_column: null
  label_column: null
  batched: null
  range: auto
  fps: null
  resize_filter: nearest
  fit: crop
  background: white
  max_images: null
  expected_images: null
  cache: auto
  reader_version: 3
variant:
  name: encoder
  trunk:
    model: test_vit
    size: 32
    taps: null
    weights: null
    pretrained: false
  width: 4
  samples: 16
  encoder_lr:
    by: kimg
    values:
      0: 0.0005
      0.016: 2.5e-05
    shape: linear
  generator_lr: 0.002
  discriminator_lr: 0.002
  beta1: 0.9
  beta2: 0.99
  first: generator
  discriminator_repeats: 1
  fresh_reals: false
  share_fakes: false
  ema_half_life_kimg: 1.25
  ema_rampup: 0.05
generator:
  name: fast
  z_dim: 8
  w_dim: 8
  mapping_layers: 2
  mapping_lr_multiplier: 0.1
  channel_base: 64
  channel_max: 8
  channel_min: 1
  taps:
  - 1
  - 1
  clip: true
  half_resolutions: 4
discriminator:
  name: none
loss:
  name: none
regularizers:
  inversion:
    pixels: 2
    features: 0.3
    classes: 0.1
    offsets: 0.1
augmentations: {}
optimizers: {}
metrics: {}
callbacks: {}
loggers: {}
train:
  kimg: 0.016
  batch: 4
  micro_batch: auto
  init_from: fast.safetensors
  max_seconds: null
  log_every_kimg: 0.2
  sample_every_kimg: 50
  evaluate_every_kimg: 200
  best_by: null
  checkpoint_every_kimg: 50
  checkpoint_every_seconds: 600
  keep_latest: 3
  keep_milestones: 8
  workers: auto
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  benchmark: false
  deterministic: false
  detect_anomaly: false
  profiler: null
  compile: auto
  cuda_graphs: auto
  triton: auto
wandb:
  mode: disabled
  project: sgan-lightning
  entity: null
  name: null
  group: null
  tags: []
  log_reals: false
  log_model: false

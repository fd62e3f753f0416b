seed: 0
data:
  source: sample
  resolution: 16
  channels: 1
  conditional: false
  mirror: true
  split: null
  subset: null
  revision: null
  image_column: null
  label_column: null
  range: auto
  fps: null
  resize_filter: lanczos
  fit: crop
  background: white
  max_images: 22
  expected_images: null
  cache: auto
  reader_version: 2
variant:
  name: aided
  cluster_size: 8
  redraw: 0.75
  generator_lr:
    by: kimg
    values:
      12: 0.005
      48: 0.0025
      192: 0.00125
      768: 0.000625
    shape: linear
  discriminator_lr: 0.003
  first: discriminator
  share_fakes: true
  ema_half_life_kimg: 20
  ema_rampup: 0.05
  beta1: 0
  beta2: 0.99
  discriminator_repeats: 1
  fresh_reals: false
generator:
  name: aided
  encoder:
    model: test_vit
    size: 32
    taps: null
    weights: null
    pretrained: false
  clusters: 4
  jitter: 0.2
  mapping_width: 8
  channel_base: 64
  channel_max: 8
  channel_min: 1
  half_resolutions: 4
discriminator:
  name: aided
  trunk:
    model: test_vit
    size: 32
    taps:
    - 0
    weights: null
    pretrained: false
  width: 8
  group_size: 2
  bfloat16: true
loss:
  name: hinge
regularizers:
  reconstruction:
    content: 16
    tokens: 1
    pixels: 2
  overflow:
    weight: 10
augmentations:
  paired:
    color: 1
    translation: 0.125
optimizers:
  generator:
    name: muon
    momentum: 0.7
    scale: 4.0
    weight_decay: 0
  discriminator:
    name: muon
    momentum: 0.7
    scale: 10.0
    weight_decay: 0
metrics: {}
callbacks: {}
loggers: {}
train:
  kimg: 0.016
  batch: 4
  micro_batch: auto
  init_from: null
  max_seconds: null
  log_every_kimg: 1
  sample_every_kimg: 5.0
  evaluate_every_kimg: 25.0
  best_by: null
  checkpoint_every_kimg: 15.0
  checkpoint_every_seconds: 600
  keep_latest: 3
  keep_milestones: 8
  workers: auto
trainer:
  accelerator: cpu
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

# The recipe fast as it is, on the bundled sample.
extends: fast
data: {source: sample, resolution: 32}
metrics:
  fid: null
  fd_resnet18: {samples: 2000}
train: {kimg: 32, sample_every_kimg: 4, evaluate_every_kimg: 16, checkpoint_every_kimg: 16}

# The recipe aided, narrowed for a CPU.
extends: aided
generator: {channel_base: 1024}
data: {source: sample, resolution: 32}
metrics:
  fd_resnet18: {samples: 1360}
  precision_recall: {samples: 1360}
  memorization: {samples: 1360}
train: {kimg: 75, sample_every_kimg: 5, evaluate_every_kimg: 25, checkpoint_every_kimg: 15}

# What the recipe aided's two regularisers are worth early in a run. docs/experiments.md has the result on cats.
#   sgan sweep docs/sweeps/aided.yaml data.source=photos/
extends: demo/aided
metrics:
  fd_resnet18: {samples: 500}
  precision_recall: {samples: 500}
  memorization: null
train: {kimg: 1.5, evaluate_every_kimg: 0.5}
sweep:
  arms:
    aided:
    no-reconstruction: {regularizers.reconstruction: null}
    no-overflow: {regularizers.overflow: null}
  grid:
    seed: [0, 1, 2]

# Does augmentation help when there are only 200 images? Scored against all 5,000 of the sample.
extends: demo/fast
data: {max_images: 200}
metrics:
  fd_resnet18: {samples: 1000, reference: sample}
train: {kimg: 64, evaluate_every_kimg: 8}
sweep:
  arms:
    none: {augmentations.ada: null}
    ada:

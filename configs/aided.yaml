# A photographic model from a folder of images, on a CPU or a GPU. It grows, judged by small heads on frozen networks.
variant: {name: aided}
generator:
  name: aided
  encoder: {model: vit_small_patch14_dinov2.lvd142m}
discriminator:
  name: aided
  trunk: {model: vit_small_patch14_dinov2.lvd142m}
loss: {name: hinge}
regularizers:
  reconstruction: {}
  overflow: {}
augmentations:
  paired: {}
optimizers:
  generator: {name: muon, scale: 4}
  discriminator: {name: muon, scale: 10}
data: {mirror: true}
# DINOv2 takes part in training, so its scores would flatter.
metrics:
  fd_resnet18: {samples: 1000}
  precision_recall: {features: resnet18, samples: 1000}
  memorization: {samples: 1000}
train: {sample_every_kimg: 5, evaluate_every_kimg: 25, checkpoint_every_kimg: 25}

transfer:
  # At the full rate, the first steps wipe out the shapes that the model knows.
  variant: {start_resolution: null, generator_lr: 0.00125, ema_half_life_kimg: 1}

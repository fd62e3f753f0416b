# What each of the recipe fast's choices is worth. Each arm's length makes its CPU time about the same.
#   sgan sweep docs/sweeps/fast.yaml          (the relativistic loss comes from the plugin sgan-r3gan)
extends: demo/fast
metrics:
  fd_resnet18: {samples: 2500}
  precision_recall: {samples: 2500, features: resnet18}
train: {evaluate_every_kimg: 100}
sweep:
  arms:
    fast:
    no-mixing: {variant.mixing: 0}
    no-clip: {generator.clip: false}
    equal-rates: {variant.generator_lr: 0.01, variant.discriminator_lr: 0.01}
    full-mapping-rate: {generator.mapping_lr_multiplier: 1}
    relativistic: {loss: relativistic, train.kimg: 28}
    projected:
      train.kimg: 11
      regularizers.r1: null
      discriminator:
        name: projected
        channel_base: 512
        augment: false
        backbones:
          cnn: {model: mobilenetv3_small_100.lamb_in1k, size: 64, taps: [0, 1, 2]}
          vit: null

# What each of the recipe aided's choices is worth.
#   sgan sweep docs/sweeps/aided.yaml data.source=photos/
extends: demo/aided
data: {resolution: 64}
train: {kimg: 10}
sweep:
  arms:
    aided:
    adam: {optimizers.generator: adam, optimizers.discriminator: adam, variant.generator_lr: 0.01, variant.discriminator_lr: 0.03}
    more-momentum: {optimizers.generator.momentum: 0.9, optimizers.discriminator.momentum: 0.9}
    no-reconstruction: {regularizers.reconstruction: null}
    no-overflow: {regularizers.overflow: null}
    no-mirror: {data.mirror: false}
    one-cluster: {generator.clusters: 1}
    whole-trunk: {discriminator.trunk.taps: [2, 5, 8, 11]}
    wider: {generator.channel_base: 2048}

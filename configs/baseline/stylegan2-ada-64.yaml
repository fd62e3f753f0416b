# The baseline at 64 px and in colour, on networks twice as wide.
extends: baseline/stylegan2-ada
data: {resolution: 64, channels: 3}
generator: {channel_base: 2048, channel_max: 128}
discriminator: {channel_base: 2048, channel_max: 128}
regularizers:
  r1: {gamma: 0.0512}
train: {batch: 16}

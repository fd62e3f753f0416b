# The shortest time to a good model: light networks and high rates, sized from the data.
variant: {name: fast}
generator: {name: fast}
discriminator: {name: fast}
loss: {name: nonsaturating}
regularizers:
  r1: {}
augmentations:
  ada:
    # These transforms keep an image upright, which makes them cheap.
    transforms: {xflip: 1, xint: 1, scale: 1, aniso: 1, xfrac: 1, brightness: 1, contrast: 1, hue: 1, saturation: 1}
    adjust_kimg: 100
metrics:
  fid: {}
train: {batch: 16}

transfer:
  train: {kimg: 1000}

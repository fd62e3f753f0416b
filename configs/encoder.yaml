# Adds an encoder to the model in train.init_from, so that projection starts from a likeness.
variant: {name: encoder}
generator: {name: stylegan2}  # the model's own takes its place, and does not learn
discriminator: {name: none}
loss: {name: none}
regularizers:
  inversion: {}
data: {source: own-samples}
train:
  init_from: ???
  log_every_kimg: 0.2

# A first run: recognisable clothes in a few minutes on a CPU, with nothing to download.
extends: demo/fast
metrics: null
train: {kimg: 64}

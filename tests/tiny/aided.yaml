# A random trunk, so nothing is downloaded.
data: {max_images: 48}
variant: {cluster_size: 8}
generator:
  encoder: {model: test_vit, size: 32, pretrained: false}
  clusters: 4
  mapping_width: 8
  channel_base: 64
  channel_max: 8
discriminator:
  trunk: {model: test_vit, size: 32, taps: [0], pretrained: false}
  width: 8
  group_size: 2

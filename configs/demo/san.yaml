# demo/fast as a slicing adversarial network (Takida et al., 2024).
extends: demo/fast
discriminator: {name: san-fast}

# demo/fast with averages whose length is chosen after training (Karras et al., 2024).
extends: demo/fast
callbacks:
  power_averages: {}

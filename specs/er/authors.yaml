# The VAE with the widths and loss of its authors' code, which differ from the paper's.
extends: quick.yaml
vae:
  similarity_widths: [32, 16]
  encoder_widths: [32, 16]
  loss: absolute
  beta: 1e-5

"""What 4DIFF and 3DiM share: a denoiser over the latents of an autoencoder."""

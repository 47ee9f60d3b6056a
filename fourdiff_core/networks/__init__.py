"""The denoiser and the backbones around it."""

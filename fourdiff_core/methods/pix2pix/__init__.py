"""The pix2pix baseline."""

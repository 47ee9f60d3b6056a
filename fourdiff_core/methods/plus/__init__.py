"""`plus`, which goes beyond the paper: a sharp prior from one view or several, a draft, and then diffusion."""

"""How a method runs on a device: precision, compiling and CUDA graphs."""

"""C++ and CUDA sources, installed as `jsparse.csrc` and compiled on first use."""

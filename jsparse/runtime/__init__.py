"""The machine and Jittor: toolchain discovery, settings, and compiling kernels."""

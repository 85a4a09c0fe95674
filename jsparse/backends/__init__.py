"""Each operation twice: `native` calls the kernels in csrc, and `meta` uses Jittor meta-operators."""

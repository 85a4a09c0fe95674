"""The operations in Jittor meta-operators: portable, and differentiable to any order.

Their sums use atomics on a GPU, so results there can differ in the last bits from run to run.
"""

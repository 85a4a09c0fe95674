"""The operations in Jittor meta-operators: portable, and differentiable to any order.

Their sums use atomics on a GPU, so results there can differ in the last bits from run to run. They also add their terms
one by one, and in float32 a million rows would lose all but two digits. So whatever sums over rows does it in float64.
"""

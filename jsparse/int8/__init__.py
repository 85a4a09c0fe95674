"""Eight-bit inference, as a pass over a Program. docs/int8.md has what users see."""

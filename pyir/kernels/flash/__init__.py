"""Attention. `program` is its tile code, `blocks` chooses sizes, and `call` is `kernels.attention`."""

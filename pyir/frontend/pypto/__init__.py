"""PyPTO's way of writing VF, as calls of the registered ops. `pyir.pypto` has the public names.

A call writes a register of its own, which nothing changes afterwards. So names behave as they do in Python, and a
branch or a loop passes a register on by copying it, which costs nothing once registers are SSA values.
"""

"""Reads rocke's text form, `ckdsl.ir v1`."""

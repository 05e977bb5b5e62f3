"""Reduces windows, finds their winners and sends cotangents back.

This is the only layer that knows platforms and the habits of XLA.
"""

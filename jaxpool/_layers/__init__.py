"""The logic of the layers, which `jaxpool.linen` and `jaxpool.nnx` share. It needs no Flax."""

"""Turns another framework's description of a pooling step into a jaxpool call, and back.

Examples:
    >>> from jaxpool import interop
    >>> interop.from_caffe("pool: MAX kernel_size: 3 stride: 2")
    jaxpool.max_pool(x, pool_size=(3, 3), strides=(2, 2), data_format='channels_first',
                     ceil_mode='caffe')
"""

from jaxpool.interop._caffe import from_caffe
from jaxpool.interop._djl import from_djl
from jaxpool.interop._keras import from_keras
from jaxpool.interop._mindseye import from_mindseye, to_mindseye
from jaxpool.interop._mxnet import from_mxnet
from jaxpool.interop._onnx import from_onnx
from jaxpool.interop._pool import Pool
from jaxpool.interop._tensorflow import from_tensorflow
from jaxpool.interop._tensorflow_graph import to_tensorflow
from jaxpool.interop._torch import from_torch

__all__ = [
    "Pool",
    "from_caffe",
    "from_djl",
    "from_keras",
    "from_mindseye",
    "from_mxnet",
    "from_onnx",
    "from_tensorflow",
    "from_torch",
    "to_mindseye",
    "to_tensorflow",
]

"""The fields of one pooling layer in Caffe's text format, read by protobuf."""

import re
from functools import cache
from typing import Any

_SIZES = (
    "kernel_size",
    "kernel_h",
    "kernel_w",
    "stride",
    "stride_h",
    "stride_w",
    "pad",
    "pad_h",
    "pad_w",
)
_FLAGS = ("global_pooling", "ceil_mode", "ave_pool_padded_area")
_ENUMS = {
    "pool": ("max", "ave", "stochastic"),
    "round_mode": ("ceil", "floor"),
    "engine": ("default", "caffe", "cudnn"),
    "type": ("pooling",),
}
_QUOTED = re.compile(rf"""\b((?:{"|".join([*_SIZES, *_FLAGS, *_ENUMS])})\s*:\s*)["'](-?\w+)["']""")
_PARAMETERS = re.compile(r"\bpooling_param\s*:?\s*[{<]([^}>]*)")
_WITHIN_A_LAYER = re.compile(r"\b(?:layers?|name|type|bottom|top)\s*[:{<]")


def layer_fields(text: str | bytes) -> dict[str, Any]:
    from google.protobuf import json_format, text_format

    text = text.decode() if isinstance(text, bytes) else text
    # Protobuf is strict about case and quotes, and nothing that matters here depends on either.
    text = _QUOTED.sub(r"\1\2", text.removeprefix("\ufeff").lower())
    uncommented = re.sub(r'"[^"\n]*"|#.*', lambda found: '""' * (found[0][0] == '"'), text)
    try:
        message = text_format.Parse(text, _schema()(), allow_unknown_field=True)
        # A layer's other fields are skipped, but every pooling field must be understood.
        bare = [] if _WITHIN_A_LAYER.search(uncommented) else [uncommented]
        for parameters in _PARAMETERS.findall(uncommented) or bare:
            text_format.Parse(parameters, _schema()())
    except text_format.ParseError as error:
        raise ValueError(f"The prototxt is not one pooling layer: {error}") from None
    layers = [*message.layer, *message.layers] or [message]
    if len(layers) > 1:
        raise ValueError(f"The prototxt has {len(layers)} `layer` entries. Pass one of them.")
    return json_format.MessageToDict(layers[0], preserving_proto_field_name=True)


@cache
def _schema() -> Any:
    """One message that stands for a net, a layer and a `pooling_param`."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="pooling.proto")
    message = file.message_type.add(name="Pooling")

    def add(name: str, kind: str, label: str = "LABEL_OPTIONAL", **more: str) -> None:
        message.field.add(name=name, number=len(message.field) + 1, type=kind, label=label, **more)

    for name in _SIZES:
        add(name, "TYPE_INT64")
    for name in _FLAGS:
        add(name, "TYPE_BOOL")
    for name, values in _ENUMS.items():
        entries = [{"name": value, "number": number} for number, value in enumerate(values)]
        file.enum_type.add(name=f"_{name}", value=entries)
        add(name, "TYPE_ENUM", type_name=f"_{name}")
    add("top", "TYPE_STRING", "LABEL_REPEATED")
    add("pooling_param", "TYPE_MESSAGE", type_name="Pooling")
    for name in ("layer", "layers"):
        add(name, "TYPE_MESSAGE", "LABEL_REPEATED", type_name="Pooling")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Pooling"))

"""The few gRPC messages that the agent needs, from CRI v1 and grpc.health.v1.

Only numbers and types matter on the wire. Declaring them here spares generated code, which would
tie us to the protobuf version of its generator.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "number type name". A type that ends in * repeats.
_MESSAGES = {
    "Empty": (),
    "Version": ("2 string runtime_name", "3 string runtime_version"),
    "Label": ("1 string key", "2 string value"),  # A map is a repeated pair on the wire.
    "State": ("1 int32 state",),
    "Filter": ("2 State state", "4 Label* label_selector"),
    "ListRequest": ("1 Filter filter",),
    "Container": ("1 string id", "7 int64 created_at"),
    "ListResponse": ("1 Container* containers",),
    "ExecRequest": ("1 string container_id", "2 string* cmd", "3 int64 timeout"),
    "ExecResponse": ("1 bytes stdout", "2 bytes stderr", "3 int32 exit_code"),
    "StopRequest": ("1 string container_id", "2 int64 timeout"),
    "HealthRequest": ("1 string service",),
    "HealthResponse": ("1 int32 status",),
}


def _build() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="agent.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for number, kind, name in map(str.split, fields):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=int(number), label=label)
            if (kind := kind.rstrip("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, kind
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


MESSAGES = _build()

"""The few gRPC messages that the agent needs, as grpc_messages.txtpb describes them.

Reading a descriptor spares generated code, which would tie us to its generator's protobuf version.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_FILE = text_format.Parse(
    files(__package__).joinpath("grpc_messages.txtpb").read_bytes(),
    descriptor_pb2.FileDescriptorProto(),
)
MESSAGES: dict[str, Any] = message_factory.GetMessages([_FILE], descriptor_pool.DescriptorPool())

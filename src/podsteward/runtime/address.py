"""An address to listen on, in the forms that Go takes."""

import os
import socket
from dataclasses import dataclass
from typing import Self

from podsteward.core.errors import Problem
from podsteward.core.text import quoted, whole_number


@dataclass(frozen=True, slots=True)
class Address:
    host: str  # Empty means every interface.
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, digits = text.rpartition(":")
        port = whole_number(digits)
        bracketed = host.startswith("[") and host.endswith("]")
        if not colon or port is None or port > 65535 or (":" in host and not bracketed):
            raise Problem(
                f"{quoted(text)} is not an address to listen on; "
                "write :8080, 127.0.0.1:8080 or [::]:8080"
            )
        return cls(host[1:-1] if bracketed else host, port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def wildcard(self) -> bool:
        return self.host in ("", "0.0.0.0", "::")

    def listen(self) -> socket.socket:
        """Open a listening socket.

        As in Go, both `:80` and `[::]:80` take IPv4 and IPv6 where the host has them.
        """
        try:
            if self.host in ("", "::") and socket.has_dualstack_ipv6():
                return socket.create_server(
                    ("::", self.port), family=socket.AF_INET6, dualstack_ipv6=True
                )
            host = "" if self.wildcard else self.host
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            return socket.create_server((host, self.port), family=family)
        except (OSError, TypeError) as error:
            code = getattr(error, "errno", None) or 0
            cause = os.strerror(code) if code > 0 else "no such host"
            raise Problem(f"cannot listen on {self}: {cause}; choose another address") from None

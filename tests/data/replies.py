"""Replies that hand-written health endpoints give, and what the kubelet makes of each."""

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"

ODD_REPLIES = {
    "long-body": ("success", OK + b"Content-Length: 2\r\n\r\nok\n"),
    "204-with-body": ("success", b"HTTP/1.1 204 No Content\r\n\r\nok"),
    "bare-newlines": ("success", b"HTTP/1.0 200\nOdd Name: x\n\nok"),
    "many-headers": ("success", OK + b"Content-Length: 0\r\n" * 200 + b"\r\n"),
    "chunks-and-length": (
        "success",
        OK + b"Content-Length: 9\r\n" + CHUNKED + b"2\r\nok\r\n0\r\n\r\n",
    ),
    "early-hints": ("success", b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + b"\r\n"),
    "bad-chunk": ("error", OK + CHUNKED + b"ok\r\n"),
    "two-lengths": ("failure", OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nok"),
    "no-blank-line": ("failure", OK + b"ok\r\n"),
    "not-http": ("failure", b"ok\n"),
}

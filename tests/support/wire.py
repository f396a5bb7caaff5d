"""HTTP as it lies on a socket, for what no client library will send."""

import json


def request(path, document, *headers):
    body = json.dumps(document)
    return "\r\n".join([f"POST {path} HTTP/1.1", "host: localhost", f"content-length: {len(body)}", *headers, "", body])


def read_reply(stream):
    status = int(stream.readline().split()[1])
    headers = dict(line.decode().strip().split(": ") for line in iter(stream.readline, b"\r\n"))
    return status, headers, json.loads(stream.read(int(headers["content-length"])))

"""A client of the live view's `/end` stream."""

import json
import zlib
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit


@contextmanager
def subscribe_to_end(url):
    """Yield an iterator of the page data that `/end` sends."""

    def read_messages(response):
        decompressor, text = zlib.decompressobj(zlib.MAX_WBITS + 16), b""
        while chunk := response.read1():
            *messages, text = (text + decompressor.decompress(chunk)).split(b"\n\n")
            yield from (json.loads(message.removeprefix(b"data: ")) for message in messages)
        assert decompressor.eof
        response.close()

    with closing(HTTPConnection(urlsplit(url.strip()).netloc)) as connection:
        connection.request("GET", "/end")
        with connection.getresponse() as response:
            yield read_messages(response)

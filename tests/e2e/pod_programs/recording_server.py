"""An HTTP server that runs in a pod.

It logs TEXT for each request to /event/TEXT, and serves the files in /files. Paths under /private/ need a
password.
"""

import base64
import http.server
import os

AUTHORIZATION = "Basic " + base64.b64encode(b"reader:letmein").decode()


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/event/"):
            os.write(1, self.path.removeprefix("/event/").encode() + b"\n")
            self.send_response(204)
            self.end_headers()
        elif self.path.startswith("/private/") and self.headers["Authorization"] != AUTHORIZATION:
            self.send_error(401)
        else:
            # Every directory path lists all files, which pip accepts as a package index.
            self.path = "/" + self.path.rpartition("/")[2]
            super().do_GET()

    def log_message(self, *_):
        pass


os.chdir("/files")
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()

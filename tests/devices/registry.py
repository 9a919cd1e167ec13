"""A container registry on loopback that serves the files of a folder, and lists what it is asked for."""

import hashlib
import io
import json
import platform
import tarfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ADDRESS = ("127.0.0.1", 5000)
OCI = "application/vnd.oci.image"


def publish(folder, name, root, **settings):
    """Makes `root` the image `name:latest`, and returns its full name."""

    def blob(data, kind):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        (blobs / digest).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": len(data)}

    blobs, manifests = (folder / "v2" / name / part for part in ("blobs", "manifests"))
    for each in (blobs, manifests):
        each.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.add(root, ".")
    layer = blob(packed.getvalue(), "layer.v1.tar")
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    config = {"os": "linux", "architecture": architecture, "config": settings}
    config["rootfs"] = {"type": "layers", "diff_ids": [layer["digest"]]}
    manifest = {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", "layers": [layer]}
    text = json.dumps(manifest | {"config": blob(json.dumps(config).encode(), "config.v1+json")}).encode()
    for reference in ("latest", f"sha256:{hashlib.sha256(text).hexdigest()}"):
        (manifests / reference).write_bytes(text)
    return "{}:{}/{}".format(*ADDRESS, name)


class Handler(SimpleHTTPRequestHandler):
    # A client tries TLS first, and its greeting may have no line end to wait for.
    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x16":
            self.wfile.write(b"HTTP/1.0 400 No TLS\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        if "/hanging/" in self.path:
            self.log_message()
            self.rfile.read()
        else:
            super().do_GET()

    def guess_type(self, path):
        return f"{OCI}.manifest.v1+json" if "/manifests/" in path else "application/octet-stream"

    def log_message(self, *_):
        with Path("requests").open("a") as requests:
            print(self.command, self.path, file=requests)


if __name__ == "__main__":
    with ThreadingHTTPServer(ADDRESS, Handler) as server:
        print("ready", flush=True)
        server.serve_forever()

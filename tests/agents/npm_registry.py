"""An npm registry on loopback, with tiny packages that only print their version."""

import io
import json
import tarfile
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from tests.support.loopback import LoopbackServer


class NpmRegistry(LoopbackServer):
    def __init__(self, package, executable):
        super().__init__(_Handler)
        self.package, self.executable = package, executable
        self.versions, self.tarballs, self.downloads = {}, {}, []

    def publish(self, version, script=None, postinstall=None):
        """The version that was published last is `latest`."""
        manifest = {"name": self.package, "version": version, "bin": {self.executable: "cli"}}
        if postinstall:
            manifest |= {"scripts": {"postinstall": postinstall}, "hasInstallScript": True}
        script = script or f"#!/bin/sh\necho 'tool {version}'\n"
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for name, text in (("package.json", json.dumps(manifest)), ("cli", script)):
                entry = tarfile.TarInfo(f"package/{name}")
                entry.size, entry.mode = len(text), 0o755
                tar.addfile(entry, io.BytesIO(text.encode()))
        self.tarballs[f"/{version}.tgz"] = archive.getvalue()
        self.versions[version] = manifest | {"dist": {"tarball": f"{self.url}/{version}.tgz"}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        if body := registry.tarballs.get(self.path):
            registry.downloads.append(self.path)
        elif unquote(self.path) == f"/{registry.package}":
            tags = {"latest": list(registry.versions)[-1]}
            listing = {"name": registry.package, "dist-tags": tags, "versions": registry.versions}
            body = json.dumps(listing).encode()
        self.send_response(200 if body else 404)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body or b"{}")

    def log_message(self, *args):
        pass

"""Package registries on loopback, for the real uv, npm, go and cargo."""

import base64
import hashlib
import io
import json
import shlex
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler
from importlib import metadata
from urllib.parse import unquote

from tests.support.loopback import LoopbackServer

LONG_AGO = "2015-01-01"


class Registry(LoopbackServer):
    """Serves `pages`, and with `login` set only to a client that sends it."""

    def __init__(self):
        super().__init__(_Handler)
        self.pages, self.requests, self.login = {}, [], None

    def downloads(self, ending):
        return [path.rpartition("/")[2] for path in self.requests if path.endswith(ending)]


class PythonIndex(Registry):
    def __init__(self):
        super().__init__()
        self._files = {}
        self.simple = f"{self.url}/simple"

    def publish(self, name, version, date=LONG_AGO, requires=(), files=None, scripts=None):
        """By default the wheel holds a module with its `VERSION`. With no date, none is served."""
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        headers = [
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        ]
        content = dict(files or {f"{module}/__init__.py": f"VERSION = '{version}'\n"})
        content[f"{info}/METADATA"] = "\n".join(["Metadata-Version: 2.1", *headers, ""])
        content[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        if scripts:
            lines = [f"{script} = {target}\n" for script, target in scripts.items()]
            content[f"{info}/entry_points.txt"] = "".join(["[console_scripts]\n", *lines])
        content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
        filename = f"{module}-{version}-py3-none-any.whl"
        self.pages[f"/files/{filename}"] = _zip(content)
        self._list(name, filename, date)

    def publish_source(self, name, version, files, date=LONG_AGO):
        """A source distribution, which has to be built."""
        headers = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n"
        content = {f"{name}-{version}/{p}": c for p, c in {"PKG-INFO": headers, **files}.items()}
        self.pages[f"/files/{name}-{version}.tar.gz"] = _tar(content)
        self._list(name, f"{name}-{version}.tar.gz", date)

    def publish_program(self, name, program, version="1.0"):
        """A package whose command starts a real program. Repacking that would take long."""
        script = f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n'
        self.publish(name, version, files={f"{name}-{version}.data/scripts/{name}": script})

    def yank(self, name):
        for entry in self._files[name]:
            entry["yanked"] = True

    def _list(self, name, filename, date):
        hashes = {"sha256": hashlib.sha256(self.pages[f"/files/{filename}"]).hexdigest()}
        entry = {"filename": filename, "url": f"{self.url}/files/{filename}", "hashes": hashes}
        if date:
            entry["upload-time"] = f"{date}T00:00:00Z"
        self._files.setdefault(name, []).append(entry)
        self.pages[f"/simple/{name}/"] = {
            "meta": {"api-version": "1.0"},
            "name": name,
            "files": self._files[name],
        }

    def publish_real_pytest(self):
        """The one that runs these tests, repacked."""
        needed = ["pluggy", "iniconfig", "packaging", "pygments"]
        for name in ["pytest", *needed]:
            found = metadata.distribution(name)
            paths = (p for p in found.files if p.suffix == ".py" and p.parts[0] != "..")
            # Compiling the lexers of other languages would take longer than all the rest.
            used = (p for p in paths if "lexers" not in p.parts or p.stem in _LEXERS)
            files = {str(path): path.read_text("utf-8") for path in used}
            if name == "pytest":
                scripts = {"pytest": "pytest:console_main"}
                self.publish(name, found.version, requires=needed, files=files, scripts=scripts)
            else:
                self.publish(name, found.version, files=files)


_LEXERS = ("__init__", "_mapping", "python", "diff")


class NodeRegistry(Registry):
    def publish(self, name, version, date=LONG_AGO, files=None, **keys):
        """By default the package exports its version. With no date, none is served."""
        manifest = {"name": name, "version": version, **keys}
        content = {"index.js": f"module.exports = '{version}';\n", **(files or {})}
        content["package.json"] = json.dumps(manifest)
        self.publish_archive(manifest, _tar({f"package/{p}": c for p, c in content.items()}), date)

    def publish_archive(self, manifest, archive, date=LONG_AGO):
        name, version = manifest["name"], manifest["version"]
        path = f"/{name}/-/{name}-{version}.tgz"
        self.pages[path] = archive
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(archive).digest()).decode()}"
        listing = self.pages.setdefault(f"/{name}", {"name": name, "versions": {}})
        dist = {"tarball": self.url + path, "integrity": integrity}
        listing["versions"][version] = manifest | {"dist": dist}
        listing["dist-tags"] = {"latest": version}
        if date:
            listing.setdefault("time", {})[version] = f"{date}T00:00:00.000Z"

    def publish_program(self, name, version, command, argv):
        """A package whose command starts a real program. Repacking that would take long."""
        script = f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n'
        self.publish(name, version, files={"start": script}, bin={command: "start"})

    def publish_folder(self, folder):
        """A real package, from where it is installed."""
        paths = (path for path in folder.rglob("*") if path.is_file())
        files = {f"package/{path.relative_to(folder)}": path.read_bytes() for path in paths}
        self.publish_archive(json.loads(files["package/package.json"]), _tar(files))


class GoProxy(Registry):
    def publish(self, module, version, files):
        """Returns the lines for go.sum."""
        mod = f"module {module}\n\ngo 1.18\n"
        content = {f"{module}@{version}/{p}": c for p, c in {"go.mod": mod, **files}.items()}
        self.pages[f"/{module}/@v/{version}.info"] = {"Version": version}
        self.pages[f"/{module}/@v/{version}.mod"] = mod.encode()
        self.pages[f"/{module}/@v/{version}.zip"] = _zip(content)
        return (
            f"{module} {version} {_h1(content)}\n{module} {version}/go.mod {_h1({'go.mod': mod})}\n"
        )


class CrateRegistry(Registry):
    def publish(self, name, version, code):
        manifest = f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2021"\n'
        folder = f"{name}-{version}"
        crate = _tar({f"{folder}/Cargo.toml": manifest, f"{folder}/src/lib.rs": code})
        entry = {"name": name, "vers": version, "deps": [], "features": {}, "yanked": False}
        self.pages["/config.json"] = {"dl": f"{self.url}/crates"}
        self.pages[f"/crates/{name}/{version}/download"] = crate
        self.pages[f"/{name[:2]}/{name[2:4]}/{name}"] = entry | {
            "cksum": hashlib.sha256(crate).hexdigest()
        }


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        registry, path = self.server, unquote(self.path.partition("?")[0])
        page = registry.pages.get(path)
        status = 200 if page else 404
        if registry.login and self.headers.get("Authorization") != registry.login:
            page, status = None, 401
        body = page if isinstance(page, bytes) else json.dumps(page or {}).encode()
        kind = "application/vnd.pypi.simple.v1+json" if "/simple/" in path else "application/json"
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream" if page is body else kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        return path, body

    def do_GET(self):
        path, body = self.do_HEAD()
        self.server.requests.append(path)
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def _zip(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as written:
        for path, text in files.items():
            written.writestr(path, text)
    return archive.getvalue()


def _tar(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as written:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
            written.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


def _h1(files):
    lines = (f"{hashlib.sha256(files[p].encode()).hexdigest()}  {p}\n" for p in sorted(files))
    return f"h1:{base64.b64encode(hashlib.sha256(''.join(lines).encode()).digest()).decode()}"

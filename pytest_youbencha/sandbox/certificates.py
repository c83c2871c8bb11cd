"""The certificate authorities that the host trusts, for clients inside a sandbox."""

import os
import re
import socket
import ssl
from pathlib import Path

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CODEX_CA_CERTIFICATE",
)
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")


def named_bundles() -> list[Path]:
    """The files that the host's variables name."""
    files = [Path(os.environ[name]) for name in CA_VARIABLES if os.environ.get(name)]
    for folder in filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)):
        files += sorted(Path(folder).glob("*"))
    return [file for file in dict.fromkeys(files) if os.path.isfile(file)]


def trusted_certificates() -> bytes:
    """The system's and the named ones as one bundle, less any private key kept beside them."""
    system = [Path(name) for name in _SYSTEM_BUNDLES if os.path.isfile(name)][:1]
    readable = [file for file in (*system, *named_bundles()) if os.access(file, os.R_OK)]
    found = (block for file in readable for block in _CERTIFICATE.findall(file.read_bytes()))
    return b"".join(block + b"\n" for block in dict.fromkeys(found))


def secured(connection: socket.socket, host: str) -> socket.socket:
    context = ssl.create_default_context(cadata=trusted_certificates().decode() or None)
    return context.wrap_socket(connection, server_hostname=host)

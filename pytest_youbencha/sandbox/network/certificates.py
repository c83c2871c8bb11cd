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


def named_bundles() -> list[str]:
    """Return the files and folders that the host's variables name."""
    files = [os.environ.get(name, "") for name in CA_VARIABLES]
    folders = os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)
    return list(filter(os.path.exists, dict.fromkeys((*files, *folders))))


def trusted_certificates() -> bytes:
    """Return the system's and the named ones as one bundle, less any private key beside them."""
    system = list(filter(os.path.isfile, _SYSTEM_BUNDLES))[:1]
    found = []
    for path in map(Path, (*system, *named_bundles())):
        for file in (path, *sorted(path.glob("*"))):
            if os.path.isfile(file) and os.access(file, os.R_OK):
                found += _CERTIFICATE.findall(file.read_bytes())
    return b"".join(block + b"\n" for block in dict.fromkeys(found))


def secured(connection: socket.socket, host: str) -> socket.socket:
    context = ssl.create_default_context(cadata=trusted_certificates().decode() or None)
    return context.wrap_socket(connection, server_hostname=host)

"""A throw-away certificate authority, with a server's and a client's certificate from it."""

import shutil

from tests.driving import execute, need


class Certificates:
    """The server's is for 127.0.0.1 and `collector.test`, a name that only test proxies know."""

    def __init__(self, folder):
        need(shutil.which("openssl"), "openssl")
        self._folder = folder
        signs = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
        self.authority, key = self._issue("authority", signs)
        issuer, leaf = ["-CA", self.authority, "-CAkey", key], "basicConstraints=CA:FALSE"
        names = "subjectAltName=IP:127.0.0.1,DNS:collector.test"
        self.server, self.server_key = self._issue("server", [leaf, names], issuer)
        self.client, self.client_key = self._issue("client", [leaf], issuer)

    def _issue(self, name, extensions, issuer=()):
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        result = execute(
            *("openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", *issuer),
            *(part for extension in extensions for part in ("-addext", extension)),
            *("-out", certificate, "-keyout", key),
        )
        assert result.returncode == 0, result.stderr
        return certificate, key

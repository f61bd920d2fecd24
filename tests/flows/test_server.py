"""Reaching a server through what real networks put in the way. Every server here is the test's own, on loopback."""

import ipaddress
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prefect.settings import PREFECT_API_SSL_CERT_FILE, temporary_settings

from capmill.flows.server import answers, why_silent
from tests.small import Source


@contextmanager
def listening(status, location=None, certificate=None):
    """Gives every request the same answer, and lists them."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            asked.append(self.path)
            self.send_response_only(status)
            self.send_header("Location", f"{location}{self.path}")
            self.end_headers()

        do_GET = do_POST = do_CONNECT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=capmill test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    return str(path)


def test_a_server_behind_a_private_ca_and_a_redirect_answers(server, tmp_path):
    certificate = self_signed(tmp_path / "ca.pem")
    with listening(307, server.removesuffix("/api"), certificate) as (front, asked):
        assert "CERTIFICATE_VERIFY_FAILED" in why_silent(f"{front}/api")
        with temporary_settings({PREFECT_API_SSL_CERT_FILE: certificate}):
            assert answers(f"{front}/api") and asked == ["/api/health"]


def test_a_server_that_refuses_us_is_named(capmill, tmp_path):
    with listening(401) as (url, _):
        options = ("--store", tmp_path / "store", "--stages", "clean")
        done = capmill(
            "build", Source(tmp_path / "source", 3), *options, env={"PREFECT_API_URL": f"{url}/api"}, fails=True
        )
    assert "PREFECT_API_AUTH_STRING" in done.stderr


def test_loopback_traffic_stays_off_the_proxy(start, tmp_path):
    with listening(502) as (proxy, asked):
        proxies = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"), proxy)
        spared = dict.fromkeys(("NO_PROXY", "no_proxy"), "elsewhere.invalid")
        options = ("--store", tmp_path / "store", "--stages", "clean")
        building = start("capmill", "build", Source(tmp_path / "source", 3), *options, **proxies, **spared)
        assert building.wait(600) == 0, building.output()
    assert asked == []

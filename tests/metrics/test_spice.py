"""Everything around SPICE. Its scoring itself needs CoreNLP's jars, which these tests do not have."""

import hashlib
import io
import json
import os
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from zipfile import ZipFile

import pytest

from capmill.metrics import MetricError, check_available, corenlp, score

CORPUS = ["A dog.", "Two cafés"], [["A Dog runs.", "A pet"], ["Shops."]]
JARS = {name: f"the bytes of {name}".encode() for name in corenlp.SHA256}


def archive(members):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as file:
        for name, content in members.items():
            file.writestr(f"{corenlp.RELEASE}/{name}", content)
    return buffer.getvalue()


def answering(scores):
    items = [{"image_id": i, "scores": {"All": {"f": f}}} for i, f in scores.items()]
    return f"open(sys.argv[sys.argv.index('-out') + 1], 'w').write({json.dumps(items)!r})"


@pytest.fixture
def named_jars(tmp_path, monkeypatch):
    folder = tmp_path / "my jars"
    folder.mkdir()
    for name in JARS:
        (folder / name).write_bytes(archive({}))
    monkeypatch.setenv("CAPMILL_SPICE_JARS", str(folder))
    return folder


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl, to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert", folder / "key"


@pytest.fixture
def server(certificate, monkeypatch):
    """Serves `server.body` over HTTPS on the loopback address, in place of Stanford's archive."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.body)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.body, server.requests = archive(JARS), 0
        monkeypatch.setattr(corenlp, "URL", f"https://127.0.0.1:{server.server_port}/corenlp.zip")
        monkeypatch.setattr(corenlp, "SHA256", {n: hashlib.sha256(b).hexdigest() for n, b in JARS.items()})
        monkeypatch.setattr("urllib.request._opener", None)  # It would keep the certificates of an earlier test.
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("version", ["1.7.0", "14.0.1", "17.0.15"])
def test_the_java_version_is_checked_before_any_download(version, stand_in_java, server):
    stand_in_java("", version)
    with pytest.raises(MetricError, match=r"needs Java 8 to 13.*CAPMILL_JAVA"):
        check_available(["spice"])
    assert server.requests == 0


def test_the_program_gets_tokens_and_jars_and_its_answer_is_put_in_order(stand_in_java, named_jars, tmp_path):
    record = tmp_path / "record"
    stand_in_java(
        "import json\nrequest = json.load(open(sys.argv[sys.argv.index('-out') - 1]))\n"
        f"json.dump([sys.argv[sys.argv.index('-cp') + 1], request], open({str(record)!r}, 'w'))\n"
        + answering({1: 0.25, 0: 0.75})
    )
    scores = score(*CORPUS, ["spice"])
    assert scores.corpus == {"SPICE": 0.5}
    assert scores.per_image["SPICE"].tolist() == [0.75, 0.25]
    classpath, request = json.loads(record.read_text())
    assert classpath.split(os.pathsep)[1:] == [str(named_jars / name) for name in JARS]
    assert request == [
        {"image_id": 0, "test": "a dog", "refs": ["a dog runs", "a pet"]},
        {"image_id": 1, "test": "two cafés", "refs": ["shops"]},
    ]


@pytest.mark.parametrize("body", ["", answering({0: 0.5}), answering({0: 0.5, 1: None})])
def test_a_missing_score_is_an_error(body, stand_in_java, named_jars):
    stand_in_java(body)
    with pytest.raises(MetricError, match="without a score for each of 2"):
        score(*CORPUS, ["spice"])


def test_the_real_program_starts_and_fails_only_for_want_of_corenlp(java, stand_in_java, named_jars):
    stand_in_java(f"os.execv({java!r}, sys.argv)")
    with pytest.raises(MetricError, match=r"died with status 1: .*edu.stanford.nlp"):
        score(*CORPUS, ["spice"])


def test_a_named_folder_without_the_jars_is_an_error(named_jars, server, tmp_path):
    (named_jars / "stanford-corenlp-3.6.0-models.jar").unlink()
    with pytest.raises(MetricError, match=r"lacks stanford-corenlp-3\.6\.0-models\.jar"):
        corenlp.corenlp_jars(tmp_path)
    assert server.requests == 0


def test_jars_that_pycocoevalcap_already_has_are_used(named_jars, monkeypatch):
    monkeypatch.delenv("CAPMILL_SPICE_JARS")
    assert corenlp.corenlp_jars(named_jars) == [named_jars / name for name in JARS]


def test_the_jars_are_fetched_once_into_the_cache(server, tmp_path):
    jars = corenlp.corenlp_jars(tmp_path)
    assert corenlp.corenlp_jars(tmp_path) == jars
    assert server.requests == 1
    assert {jar.name: jar.read_bytes() for jar in (tmp_path / "cache/capmill/corenlp").iterdir()} == JARS


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (archive(JARS | {"stanford-corenlp-3.6.0-models.jar": b"other"}), "wrong SHA-256"),
        (archive(JARS)[:100], "not a zip"),
        (archive({}), "no item named"),
    ],
    ids=["altered", "cut short", "empty"],
)
def test_a_bad_download_leaves_nothing(body, cause, server, tmp_path):
    server.body = body
    with pytest.raises(MetricError, match=f"{cause}.*CAPMILL_SPICE_JARS"):
        corenlp.corenlp_jars(tmp_path)
    assert not list((tmp_path / "cache/capmill/corenlp").iterdir())


def test_an_untrusted_certificate_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(MetricError, match="CERTIFICATE_VERIFY_FAILED"):
        corenlp.corenlp_jars(tmp_path)

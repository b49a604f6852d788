"""No password reaches any output, and nothing is sent anywhere unasked."""

import base64
import re
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import psutil
import pytest

import vad
from tests.support import (
    ROOT,
    assert_one_error,
    create_environment,
    invoke_vad,
    run_command,
    select_settings,
    serve_http,
)
from vad.video.streams.connection import PASSWORD_VARIABLE, list_encoded_addresses

SECRET = "s3cret"
ADDRESSES = [
    f"rtsp://viewer:{SECRET}@127.0.0.1:1/camera",
    f"rtps://viewer:a b@{SECRET}#@127.0.0.1:1/camera",
    f"http://127.0.0.1:1/video?user=viewer&pwd={SECRET}",
    f"rtsps://127.0.0.1:1/{SECRET}",
    f"viewer:{SECRET}@127.0.0.1:1/camera",
]
COMMANDS = [
    "ADDRESS",
    "fit ADDRESS -o m.vad",
    "fit VIDEO -o ADDRESS",
    "fit VIDEO -o m.vad --detector ADDRESS",
    "fit VIDEO -o m.vad --set seed=ADDRESS",
    "fit VIDEO -o m.vad --fps=ADDRESS",
    "fit VIDEO -o m.vad --plugin ADDRESS",
    "score ADDRESS MODEL -o out",
    "score MODEL ADDRESS -o out",
    "score MODEL VIDEO -oADDRESS",
    "score MODEL VIDEO -o out --ignore ADDRESS",
    "watch ADDRESS MODEL",
    "watch MODEL ADDRESS",
    "watch MODEL ADDRESS ADDRESS",
    "watch MODEL VIDEO --ca-file ADDRESS",
    "watch MODEL --ADDRESS",
    "report ADDRESS",
    "init ADDRESS",
    "init project --scene gate=ADDRESS",
    "download ADDRESS out",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_password_in_any_argument_is_never_printed_or_stored(command, model_path, scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {"MODEL": str(model_path), "VIDEO": str(scene / "test/cart.mp4")}
    for address in ADDRESSES:
        result = invoke_vad(
            *(paths.get(argument) or argument.replace("ADDRESS", address) for argument in command.split())
        )
        assert result.exit_code and SECRET not in result.output, result.output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("address", ADDRESSES)
def test_python_errors_contain_no_password(address, model, scene, tmp_path):
    calls = [
        lambda: vad.fit(address),
        lambda: vad.fit(scene / "normal", detector=address),
        lambda: vad.fit(scene / "normal", settings={"seed": address}),
        lambda: vad.load(address),
        lambda: vad.score(model, [tmp_path / "a" / address], tmp_path),
        lambda: vad.write_report(address),
        lambda: model.save(address),
        lambda: model.adjusted(ignore=address),
    ]
    for call in calls:
        with pytest.raises(vad.UsageError) as raised:
            call()
        assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("rtsp://u:p@ss#%@host:554/a?x=y@z", ["rtsp://u:p%40ss%23%25@host:554/a?x=y@z"]),
        ("rtsp://u:p/w?@host/a", ["rtsp://u:p%2Fw%3F@host/a"]),
        ("rtsp://u:p%40ss@[::1]/a", ["rtsp://u:p%40ss@[::1]/a", "rtsp://u:p%2540ss@[::1]/a"]),
        ("http://host:80/video?user=a@b", ["http://host:80/video?user=a@b"]),
        ("rtsp://u@host/a", ["rtsp://u:%40%2F%25@host/a"]),
        ("http://host/a?pwd={password}", ["http://host/a?pwd=%40%2F%25"]),
    ],
)
def test_credentials_are_percent_encoded(address, expected, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "@/%")
    assert list_encoded_addresses(address) == expected


def create_protected_handler(video_path, password, received_headers):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received_headers.append(self.headers["Authorization"])
            is_authorized = received_headers[-1] == "Basic " + base64.b64encode(f"viewer:{password}".encode()).decode()
            content = video_path.read_bytes() if is_authorized else b""
            self.send_response(200 if is_authorized else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    return Handler


@pytest.mark.parametrize("password", [f"{SECRET}%41#@", f"{SECRET}/? :"])
def test_password_with_reserved_characters_works_typed_or_from_the_environment(
    password, model_path, scene, monkeypatch
):
    with serve_http(create_protected_handler(scene / "test/cyclist.mp4", password, [])) as port:
        assert '"anomaly"' in invoke_vad("watch", model_path, f"http://viewer:{password}@127.0.0.1:{port}/a.mp4").stdout
        assert_one_error(
            invoke_vad("watch", model_path, f"http://viewer@127.0.0.1:{port}/a.mp4"), 1, "user name or password"
        )
        monkeypatch.setenv(PASSWORD_VARIABLE, password)
        assert '"anomaly"' in invoke_vad("watch", model_path, f"http://viewer@127.0.0.1:{port}/a.mp4").stdout


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_untrusted_certificate_is_named_and_gets_no_request(scheme, model_path, scene, tmp_path):
    subject_options = ["-subj", "/CN=camera.test", "-addext", "subjectAltName=DNS:camera.test"]
    run_command(
        tmp_path,
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        "key.pem",
        "-out",
        "cert.pem",
        *subject_options,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    received_headers = []
    with serve_http(create_protected_handler(scene / "test/cyclist.mp4", SECRET, received_headers), context) as port:
        command = ("watch", model_path, f"{scheme}://viewer:{SECRET}@127.0.0.1:{port}/a.mp4")
        assert_one_error(invoke_vad(*command), 1, "self-signed certificate", "--ca-file")
        assert_one_error(invoke_vad(*command, "--ca-file", tmp_path / "cert.pem"), 1, "mismatch", "--tls-hostname")
        assert received_headers == []
        trusted = invoke_vad(*command, "--ca-file", tmp_path / "cert.pem", "--tls-hostname", "camera.test")
    assert "certificate" not in trusted.stderr
    assert ('"anomaly"' in trusted.stdout) == (scheme == "https")  # the server does not speak RTSP


def test_fit_score_and_report_open_no_socket_and_disable_telemetry_first(scene, tmp_path):
    program = f"""
import os, sys
def report_leak(event, arguments):
    is_telemetry_on = event == "import" and arguments[0] == "onnxruntime" and os.getenv("ORT_DISABLE_TELEMETRY") != "1"
    if is_telemetry_on or event in ("socket.connect", "socket.getaddrinfo"):
        print(event)
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.addaudithook(report_leak)
import vad
vad.score(vad.fit(sys.argv[1], settings={select_settings("pace")}), sys.argv[1], "out")
vad.write_report("out")
"""
    assert run_command(tmp_path, sys.executable, "-c", program, scene / "normal/walk_1.mp4").stdout == ""


def test_documented_dask_commands_listen_only_on_the_given_host(tmp_path):
    lines = re.findall(
        r"^dask [^#\n]*", re.sub(r"10\.0\.0\.\d", "127.0.0.1", (ROOT / "docs/speed.md").read_text()), re.MULTILINE
    )
    scheduler_command, worker_command = (line.split() for line in lines)
    options = {"cwd": tmp_path, "env": create_environment(), "stderr": subprocess.PIPE, "text": True}

    def wait_for_line(process, pattern):
        return next(match for line in process.stderr if (match := re.search(pattern, line)))

    with subprocess.Popen([*scheduler_command, "--port", "0"], **options) as scheduler:
        try:
            port = wait_for_line(scheduler, r"Scheduler at: +tcp://127.0.0.1:(\d+)")[1]
            with subprocess.Popen(
                [argument.replace("8786", port).replace("auto", "1") for argument in worker_command], **options
            ) as worker:
                try:
                    wait_for_line(worker, "Registered to")
                    processes = [
                        psutil.Process(scheduler.pid),
                        psutil.Process(worker.pid),
                        *psutil.Process(worker.pid).children(),
                    ]
                    sockets = [connection for process in processes for connection in process.net_connections()]
                finally:
                    worker.terminate()
        finally:
            scheduler.kill()
    assert {connection.laddr.ip for connection in sockets if connection.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

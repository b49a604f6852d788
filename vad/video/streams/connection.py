"""Opening a network stream or a local camera. No message contains the address, which may hold a password."""

import os
import re
import socket
import ssl
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import av
from av.container import InputContainer

from vad.core.errors import UsageError, VadError

STREAM_SCHEMES = ("rtsp://", "rtsps://", "http://", "https://")
TLS_PORTS = {"https": 443, "rtsps": 322}
PASSWORD_VARIABLE = "VAD_CAMERA_PASSWORD"
PASSWORD_PLACEHOLDER = "{password}"
FFMPEG_OPTIONS = {
    "rtsp_transport": "tcp",
    "protocol_whitelist": "http,https,tcp,tls,rtp,udp,crypto,httpproxy",
    "analyzeduration": "1000000",
    "tls_verify": "1",
}
# The credentials end at the last @ before the path. `host:8080/path?a@b` has none, and `user:p/w@host` has.
CREDENTIALS_PATTERN = re.compile(
    r"(?P<scheme>\w+://)(?![^/?@]*:[0-9]+[/?][^@]*@)(?P<user>[^:/?\[]*)(?::(?P<password>[^@]*[^/?]*))?@(?P<rest>[^@/?]+(?:[/?].*)?)",
    re.DOTALL,
)


class ConnectionFailedError(VadError):
    """A source that could not be opened."""


@dataclass(frozen=True)
class ConnectionSettings:
    timeout_s: float = 5
    ca_file: Path | None = None  # certificates to trust, such as the camera's own
    tls_hostname: str | None = None  # the name in the certificate, if it is not the address's


def is_camera(address: str) -> bool:
    return address.isdecimal() or address.startswith("/dev/video")


def list_encoded_addresses(address: str) -> list[str]:
    """Percent-encode the credentials. A typed `%41` may mean `A` or itself, so there can be two candidates."""
    password = os.environ.get(PASSWORD_VARIABLE)
    if password and PASSWORD_PLACEHOLDER in address:
        address = address.replace(PASSWORD_PLACEHOLDER, quote(password, safe=""))
    if not (match := CREDENTIALS_PATTERN.fullmatch(address)):
        return [address]
    typed_password = match["password"]
    candidates = (
        [password or ""]
        if typed_password is None
        else [unquote(typed_password, errors="surrogateescape"), typed_password]
    )
    user = quote(unquote(match["user"]), safe="")
    return [
        f"{match['scheme']}{user}:{quote(candidate, safe='', errors='surrogateescape')}@{match['rest']}"
        for candidate in dict.fromkeys(candidates)
    ]


def _diagnose_certificate(address: str, settings: ConnectionSettings) -> str | None:
    """FFmpeg reports a rejected certificate as an I/O error, so a bare TLS handshake finds the cause."""
    try:
        url = urlsplit(address)
        if url.scheme in TLS_PORTS and url.hostname:
            context = ssl.create_default_context(cafile=settings.ca_file)
            with socket.create_connection(
                (url.hostname, url.port or TLS_PORTS[url.scheme]), settings.timeout_s
            ) as plain:
                context.wrap_socket(plain, server_hostname=settings.tls_hostname or url.hostname).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"its TLS certificate was rejected ({error.verify_message.partition(',')[0]}); trust the camera's own "
            "certificate with --ca-file, and give the name in it with --tls-hostname"
        )
    except (OSError, ValueError):
        pass
    return None


def _open_camera(address: str, timeout_s: float) -> InputContainer:
    if sys.platform == "darwin":
        return av.open(address, format="avfoundation", options={"framerate": "30"})
    if sys.platform != "linux":
        raise UsageError("local cameras work on Linux and macOS; give the camera's RTSP or HTTP address")
    return av.open(f"/dev/video{address}" if address.isdecimal() else address, format="v4l2", timeout=timeout_s)


def _open_address(address: str, settings: ConnectionSettings) -> InputContainer:
    if is_camera(address):
        return _open_camera(address, settings.timeout_s)
    tls_options = {"ca_file": settings.ca_file, "verifyhost": settings.tls_hostname}
    options = FFMPEG_OPTIONS | {name: str(value) for name, value in tls_options.items() if value}
    try:
        return av.open(address, options=options, timeout=settings.timeout_s)
    except av.InvalidDataError:
        if not address.lower().startswith("http"):
            raise
        # FFmpeg does not recognize multipart JPEG that lacks its first boundary, but can scan it for images.
        return av.open(
            address, format="mjpeg", options=options | {"analyzeduration": "100000"}, timeout=settings.timeout_s
        )


def open_connection(address: str, settings: ConnectionSettings) -> InputContainer:
    for encoded_address in list_encoded_addresses(address):
        try:
            return _open_address(encoded_address, settings)
        except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
            cause = "it refused the user name or password"
        except av.FFmpegError as error:
            description = "it did not answer in time" if isinstance(error, av.ExitError) else error.strerror
            cause = _diagnose_certificate(encoded_address, settings) or f"{description}; check its address"
            break
    raise ConnectionFailedError(f"cannot open the source: {cause}")

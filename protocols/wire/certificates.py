"""A run's own certificate authority, and the TLS contexts made from what it signs."""

import os
import secrets
import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.x509.oid import NameOID

COORDINATOR = "coordinator"
# A board without a clock battery wakes up in 1970. Dates protect nothing here, because the
# authority's key is gone when the run ends.
_VALID_FROM, _VALID_UNTIL = datetime(1969, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Credentials:
    """One end's key and certificate, and the authority that the other end must be signed by."""

    key: Ed25519PrivateKey
    certificate: bytes  # DER, as is the authority's
    authority: bytes

    def context(self, *, server: bool) -> ssl.SSLContext:
        """A TLS context that shows this certificate, and demands one from the other end."""
        context = bare_context(server=server)
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self.authority)
        # `ssl` reads keys from files only, so the key passes through one under a one-off password.
        password = secrets.token_hex(32).encode()
        locked = self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        descriptor, path = tempfile.mkstemp(".pem")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(ssl.DER_cert_to_PEM_cert(self.certificate).encode() + locked)
            context.load_cert_chain(path, password=password)
        finally:
            os.unlink(path)
        return context


def bare_context(*, server: bool) -> ssl.SSLContext:
    """A TLS 1.3 context without certificates."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # peers are known by node name, wherever they run
    if server:
        context.num_tickets = 0
    return context


class Authority:
    """Signs the nodes' certificates. Its own certificate is the coordinator's."""

    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        own = self.sign(COORDINATOR, key.public_key())
        self.credentials = Credentials(key, own, own)

    def sign(self, name: str, key: Ed25519PublicKey) -> bytes:
        """The same key and name always give the same certificate."""
        return (
            x509.CertificateBuilder()
            .subject_name(_subject(name))
            .issuer_name(_subject(COORDINATOR))
            .public_key(key)
            .serial_number(1 + int.from_bytes(key.public_bytes_raw()[:16]))
            .not_valid_before(_VALID_FROM)
            .not_valid_after(_VALID_UNTIL)
            .add_extension(x509.BasicConstraints(name == COORDINATOR, None), critical=True)
            .sign(self._key, None)
            .public_bytes(serialization.Encoding.DER)
        )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def name_in(certificate: bytes) -> str:
    """The node's name in a certificate."""
    subject = x509.load_der_x509_certificate(certificate).subject
    return str(subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)

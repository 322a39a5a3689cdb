"""The host's certificate authority, and the credentials that it issues."""

import fcntl
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cardprof.common import link
from cardprof.common.atomic import write_atomically
from cardprof.common.errors import CardprofError
from cardprof.common.link import Credentials

LIFETIME = timedelta(days=730)
SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH

_AUTHORITY_LIFETIME = timedelta(days=30 * 365)
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)  # Many cards have no battery, and boot in 1970.
_PEM = serialization.Encoding.PEM


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder(
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        .not_valid_before(_VALID_FROM)
        .not_valid_after(datetime.now(UTC) + lifetime)
    )


def _key_text(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def expiry(credentials: Credentials) -> datetime:
    return x509.load_pem_x509_certificate(credentials.certificate).not_valid_after_utc


def write_credentials(credentials: Credentials, folder: Path) -> None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(folder / link.AUTHORITY_FILE, credentials.authority)
        write_atomically(folder / link.KEY_FILE, credentials.key, 0o600)
        write_atomically(folder / link.CERTIFICATE_FILE, credentials.certificate)
    except OSError as error:
        raise CardprofError(f"cannot write credentials to {folder}: {error.strerror}") from None


class Authority:
    """The host's certificate authority, which is created on first use.

    Its key and certificate share one file, so that they always match.
    """

    def __init__(self, state: Path) -> None:
        self._folder = state / "authority"
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        path = self._folder / "authority-with-key.pem"
        with open(self._folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                write_atomically(path, self._new(), 0o600, durable=True)
        try:
            content = path.read_bytes()
            self._certificate = x509.load_pem_x509_certificate(content)
            key = serialization.load_pem_private_key(content, None)
        except ValueError:
            raise CardprofError(
                f"{path} is damaged; restore it, or remove it and add every card again"
            ) from None
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self._daemon: Credentials | None = None

    @staticmethod
    def _new() -> bytes:
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name(f"cardprof authority {os.urandom(4).hex()}")
        builder = _builder(name, key, _AUTHORITY_LIFETIME).issuer_name(name)
        certificate = builder.add_extension(x509.BasicConstraints(True, 0), True).sign(
            key, hashes.SHA256()
        )
        return certificate.public_bytes(_PEM) + _key_text(key)

    def issue(
        self, name: str, uses: list[x509.ObjectIdentifier], lifetime: timedelta = LIFETIME
    ) -> Credentials:
        """Returns a new key, with a certificate for `name`. `uses` are SERVER, CLIENT or both."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _builder(_name(name), key, lifetime)
            .issuer_name(self._certificate.subject)
            .add_extension(x509.BasicConstraints(False, None), True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
            .add_extension(x509.ExtendedKeyUsage(uses), False)
            .sign(self._key, hashes.SHA256())
        )
        return Credentials(
            self._certificate.public_bytes(_PEM), certificate.public_bytes(_PEM), _key_text(key)
        )

    def daemon_credentials(self) -> Credentials:
        """Returns the daemon's credentials. They stay in memory, and are renewed at half-life."""
        if not self._daemon or expiry(self._daemon) - datetime.now(UTC) < LIFETIME / 2:
            self._daemon = self.issue(link.DAEMON_NAME, [SERVER, CLIENT])
        return self._daemon

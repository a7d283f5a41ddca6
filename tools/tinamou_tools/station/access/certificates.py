"""A fleet's own authority, and its broker's certificate.

Both are valid from 1970 and never expire. A sensor's clock can be anywhere until it has reached a time
server, and a new authority would cost a visit to every sensor.
"""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_VALID_FROM = datetime(1969, 12, 31, tzinfo=UTC)
_NO_END = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # RFC 5280's value for that
_OTHER_USES = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")


class CertificateAndKey(NamedTuple):
    """Both as PEM."""

    certificate: str
    key: str


def new_certificate_authority() -> CertificateAndKey:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _x509_name(f"Tinamou fleet {x509.random_serial_number() % 16**8:08x}")
    builder = _builder(name, key, authority=True).issuer_name(name)
    return _as_pem(builder.sign(key, hashes.SHA256()), key)


def broker_certificate(authority: CertificateAndKey, hosts: Iterable[str]) -> CertificateAndKey:
    """Raises `ValueError` if the authority's files are damaged or do not belong together."""
    issuer = x509.load_pem_x509_certificate(authority.certificate.encode())
    signer = serialization.load_pem_private_key(authority.key.encode(), None)
    if not isinstance(signer, ec.EllipticCurvePrivateKey) or signer.public_key() != issuer.public_key():
        raise ValueError("the key is not the certificate's")
    key = ec.generate_private_key(ec.SECP256R1())
    names = x509.SubjectAlternativeName(map(_alternative_name, dict.fromkeys(hosts)))
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    builder = _builder(_x509_name("Tinamou broker"), key, authority=False).issuer_name(issuer.subject)
    for extension in names, usage, x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()):
        builder = builder.add_extension(extension, critical=False)
    return _as_pem(builder.sign(signer, hashes.SHA256()), key)


def _builder(name: x509.Name, key: ec.EllipticCurvePrivateKey, authority: bool) -> x509.CertificateBuilder:
    unused = dict.fromkeys((*_OTHER_USES, "encipher_only", "decipher_only"), False)
    usage = x509.KeyUsage(digital_signature=True, key_cert_sign=authority, crl_sign=authority, **unused)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(_NO_END)
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _x509_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _as_pem(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> CertificateAndKey:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return CertificateAndKey(certificate.public_bytes(pem).decode(), private.decode())

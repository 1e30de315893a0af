"""Throw-away certificates and proxies."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

KEY = ec.generate_private_key(ec.SECP256R1())
KEY_PEM = KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)
_PROXY = x509.UnrecognizedExtension(
    x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), bytes.fromhex("300c300a06082b06010505071501")
)


def name(*common_names):
    parts = [(x509.NameOID.DOMAIN_COMPONENT, "test")]
    parts += [(x509.NameOID.COMMON_NAME, text) for text in common_names]
    return x509.Name([x509.NameAttribute(*part) for part in parts])


def certificate(subject, issuer=("CA",), hours=24, extensions=()):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=name(*issuer),
        subject_name=name(*subject),
        public_key=KEY.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=9),
        not_valid_after=now + timedelta(hours=hours),
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=True)
    return builder.sign(KEY, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def proxy(user=("Test User",), hours=12, links=("123456",), user_hours=240):
    """`links` are the names that each delegation adds. One that is no number is a legacy proxy."""
    chain, subject = [certificate(user, hours=user_hours)], tuple(user)
    for link in links:
        extensions = [_PROXY] if link.isdecimal() else []
        chain.insert(0, certificate((*subject, link), subject, hours, extensions))
        subject += (link,)
    return chain[0] + KEY_PEM + b"".join(chain[1:])

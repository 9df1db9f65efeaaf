"""The keys of a site that spans machines: CURVE for ZeroMQ, and a token and a certificate authority for Ray."""

import os
import secrets
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Literal

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from common.protocol.link import KeyPair, LinkConfig
from common.runtime.errors import CrowdwatchError

SITE_KEYS_FILE_NAME = "keys.json"
CURVE_KEY_LENGTH = 40  # Z85 characters
# Certificates are rotated manually and must not expire in mid-season; a node's clock may also be wrong.
VALID_FROM = datetime(1970, 1, 2)
VALID_UNTIL = datetime(2100, 1, 1)
AUTHORITY_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Crowdwatch site")])


class NodeKey(Struct, frozen=True, kw_only=True):
    """A node's credentials. Ray lets their holder run code on every machine of the site."""

    version: Literal[1]
    port: int
    coordinator_key: str
    camera_keys: KeyPair
    ray_token: str
    authority_certificate: str
    authority_key: str

    def __repr__(self) -> str:
        return "NodeKey(...)"

    def create_link(self, address: str) -> LinkConfig:
        """Return the ZeroMQ link to the coordinator at the IP `address`."""
        return LinkConfig(f"tcp://{address}:{self.port}", self.coordinator_key, self.camera_keys)


class SiteKeys(Struct, frozen=True):
    """The content of `keys.json`: `own` is the coordinator's key pair, and `node` is copied to each node."""

    own: KeyPair
    node: NodeKey


def load_or_create_site_keys(data_dir: Path, port: int, *, replace: bool = False) -> SiteKeys:
    """Return the keys in `data_dir`, with the cluster's `port`. Generate them if missing, or if `replace` is set."""
    path = data_dir / SITE_KEYS_FILE_NAME
    if replace or not path.exists():
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_keys(_generate_site_keys(port), path)
    keys = read_keys(path, SiteKeys)
    return SiteKeys(keys.own, msgspec.structs.replace(keys.node, port=port))


def write_keys(keys: NodeKey | SiteKeys, path: Path) -> None:
    """Write `keys` to `path` atomically, as JSON that only the owner can read."""
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(msgspec.json.format(msgspec.json.encode(keys)))
    temporary_path.replace(path)


def read_keys[Keys: (NodeKey, SiteKeys)](path: Path, key_type: type[Keys]) -> Keys:
    """Decode the file at `path` as `key_type`, and validate its keys."""
    try:
        keys = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=key_type)
        _validate_node_key(keys if isinstance(keys, NodeKey) else keys.node)
    except ValueError:
        raise CrowdwatchError(f"{path} is not a key file of this version. Make one with `crowdwatch keys`.") from None
    return keys


def configure_tls(node_key: NodeKey, address: str, home_directory: Path) -> None:
    """Issue a certificate for the local `address`, signed by the authority in `node_key`, and make Ray require TLS.

    The PEM files are written to `home_directory`.
    """
    private_key = ec.generate_private_key(ec.SECP256R1())
    alternative_names = x509.SubjectAlternativeName(
        [x509.IPAddress(ip_address(address)), x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]
    )
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, address)])
    builder = _create_certificate_builder(private_key, subject).add_extension(alternative_names, critical=False)
    pem_by_variable = {
        "RAY_TLS_SERVER_CERT": _sign_certificate(builder, _load_authority_key(node_key)),
        "RAY_TLS_SERVER_KEY": _to_pem(private_key),
        "RAY_TLS_CA_CERT": node_key.authority_certificate,
    }
    for variable, pem in pem_by_variable.items():
        path = home_directory / f"{variable}.pem"
        path.write_text(pem)
        os.environ[variable] = str(path)
    os.environ["RAY_USE_TLS"] = "1"


def _generate_site_keys(port: int) -> SiteKeys:
    coordinator_keys = KeyPair.generate()
    authority_key = ec.generate_private_key(ec.SECP256R1())
    constraints = x509.BasicConstraints(ca=True, path_length=0)
    builder = _create_certificate_builder(authority_key, AUTHORITY_NAME).add_extension(constraints, critical=True)
    node_key = NodeKey(
        version=1,
        port=port,
        coordinator_key=coordinator_keys.public,
        camera_keys=KeyPair.generate(),
        ray_token=secrets.token_hex(32),
        authority_certificate=_sign_certificate(builder, authority_key),
        authority_key=_to_pem(authority_key),
    )
    return SiteKeys(coordinator_keys, node_key)


def _validate_node_key(node_key: NodeKey) -> None:
    """Raise ValueError if a key in `node_key` is malformed."""
    _load_authority_key(node_key)
    for curve_key in (node_key.coordinator_key, node_key.camera_keys.public, node_key.camera_keys.secret):
        if len(curve_key) != CURVE_KEY_LENGTH:
            raise ValueError(f"a CURVE key has {CURVE_KEY_LENGTH} characters, not {len(curve_key)}")


def _create_certificate_builder(key: ec.EllipticCurvePrivateKey, subject: x509.Name) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        AUTHORITY_NAME, subject, key.public_key(), x509.random_serial_number(), VALID_FROM, VALID_UNTIL
    )


def _sign_certificate(builder: x509.CertificateBuilder, authority_key: ec.EllipticCurvePrivateKey) -> str:
    """Return the certificate of `builder`, signed with `authority_key`, as PEM."""
    certificate = builder.sign(authority_key, hashes.SHA256())
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _load_authority_key(node_key: NodeKey) -> ec.EllipticCurvePrivateKey:
    authority_key = serialization.load_pem_private_key(node_key.authority_key.encode(), None)
    if not isinstance(authority_key, ec.EllipticCurvePrivateKey):
        raise ValueError("authority_key is not an elliptic-curve key")
    return authority_key


def _to_pem(key: ec.EllipticCurvePrivateKey) -> str:
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return pem.decode()

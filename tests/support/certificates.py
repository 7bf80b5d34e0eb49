"""Real certificates, from an authority that a test makes for itself."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    """`path` is its own certificate."""

    def __init__(self, folder, name):
        self._folder, self._name, self._key = folder, name, ec.generate_private_key(ec.SECP256R1())
        self.path = self._sign(name, self._key, x509.BasicConstraints(ca=True, path_length=None), 1)

    def issue(self, name, days=1, password=None):
        """The paths of a certificate for `name` and 127.0.0.1, and of its key. Negative days: expired."""
        key, key_path = ec.generate_private_key(ec.SECP256R1()), self._folder / f"{name}.key"
        cipher = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
        key_path.write_bytes(
            key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, cipher)
        )
        names = [x509.DNSName(name), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        return self._sign(name, key, x509.SubjectAlternativeName(names), days), key_path

    def _sign(self, name, key, extension, days):
        now, path = datetime.datetime.now(datetime.timezone.utc), self._folder / f"{name}.pem"
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={self._name}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=7))
            .not_valid_after(now + datetime.timedelta(days=days))
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
        return path

import contextlib
import datetime
import ssl
from concurrent.futures import ThreadPoolExecutor
from socket import create_connection

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from collector.server.authority import Authority, Certificate
from collector.server.site_certificate import SiteFiles
from collector.server.tls import Certificates, now
from rackproof.channel import SERVER_NAME, options_for, trusting
from tests.lab.pki import Issued, Pki


def days(number):
    return now() + datetime.timedelta(days=number)


@pytest.fixture
def pki(tmp_path):
    return Pki(tmp_path)


@pytest.fixture
def files(pki):
    return SiteFiles(pki.certificate, pki.key, pki.ca)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path, now())


@contextlib.contextmanager
def serving(certificates):
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_secure_port("127.0.0.1:0", certificates.credentials())
    server.start()
    yield port
    server.stop(None).wait()


def shown(port, ca, name):
    """The certificate that another TLS library is given, and accepts."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ca)
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(create_connection(("127.0.0.1", port)), server_hostname=name) as line:
        return x509.load_der_x509_certificate(line.getpeercert(binary_form=True))


def accepts(address, ca):
    with grpc.secure_channel(address, trusting(ca), options_for(ca)) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/no/Such")(b"", timeout=60)
        return refusal.value.code() is grpc.StatusCode.UNIMPLEMENTED


def test_our_own_certificate_is_renewed_long_before_it_ends_without_a_restart(authority):
    certificates = Certificates(authority, None, "head")
    ca = certificates.served.ca
    with serving(certificates) as port:
        first = shown(port, ca, SERVER_NAME)
        certificates.refresh(days(29))
        assert shown(port, ca, SERVER_NAME) == first

        certificates.refresh(days(31))
        second = shown(port, ca, SERVER_NAME)

    assert second.public_key() != first.public_key()
    assert second.not_valid_after_utc > days(395)


def test_a_collector_that_started_with_its_clock_years_behind_recovers(authority):
    certificates = Certificates(authority, None, "head")
    certificates.refresh(days(-5000))
    assert certificates.served.expires < now()

    certificates.refresh(now())

    assert certificates.served.expires > days(300)


def test_under_a_sites_ca_the_name_must_match_and_nodes_that_joined_before_still_connect(
    authority, pki, files
):
    pki.issue("localhost", key=rsa.generate_private_key(65537, 2048))
    certificates = Certificates(authority, files, "localhost")

    assert certificates.served.ca == pki.root.pem
    with serving(certificates) as port:
        assert accepts(f"localhost:{port}", pki.root.pem)
        assert not accepts(f"127.0.0.1:{port}", pki.root.pem)
        assert accepts(f"127.0.0.1:{port}", authority.issue(now()).ca)


def test_a_sites_renewal_is_served_only_once_it_is_whole(authority, pki, files, caplog):
    first = pki.issue()
    certificates = Certificates(authority, files, "localhost")
    with serving(certificates) as port:
        second = pki.issue()
        pki.key.write_text(first.key_pem())
        certificates.refresh(now())
        certificates.refresh(now())
        assert shown(port, pki.root.pem, "localhost") == first.certificate
        assert caplog.text.count("is not the key of") == 1

        pki.key.write_text(second.key_pem())
        certificates.refresh(now())
        assert shown(port, pki.root.pem, "localhost") == second.certificate


def test_a_renewal_under_another_ca_does_not_cut_the_fleet_off(authority, pki, files, tmp_path, caplog):
    pki.issue(days=3)
    certificates = Certificates(authority, files, "localhost")
    Pki(tmp_path, "Other").issue()

    certificates.refresh(now())

    assert certificates.served.ca == pki.root.pem
    assert "under another CA" in caplog.text
    assert "expires within 3 days" in caplog.text


def test_a_certificate_is_overdue_in_its_last_two_weeks_or_last_quarter():
    def is_overdue(age, left):
        return Certificate("", "", "", days(-age), days(left)).is_overdue(now())

    assert [is_overdue(75, 15), is_overdue(77, 13)] == [False, True]
    assert [is_overdue(0.7, 0.3), is_overdue(0.8, 0.2)] == [False, True]


def test_files_are_read_as_cas_hand_them_out(pki, files):
    issued = pki.issue()
    clean = files.load("localhost")
    mixed = f"subject=x\n{pki.intermediate.pem}\nBag Attributes\n{issued.key_pem()}{issued.pem}"

    pki.certificate.write_text(mixed.replace("\n", " \r\n"), encoding="utf-16")
    assert SiteFiles(pki.certificate, pki.certificate, pki.ca).load("localhost") == clean

    pki.certificate.write_bytes(issued.certificate.public_bytes(Encoding.DER))
    pki.ca.write_text(Issued("Unrelated", ca=True).pem + pki.intermediate.pem + pki.root.pem)
    assert files.load("localhost") == clean


def test_the_root_may_come_with_the_chain_or_from_this_hosts_store(pki, monkeypatch):
    pki.issue()
    files = SiteFiles(pki.certificate, pki.key, None)
    with pytest.raises(ValueError, match=r"CN=Site Root .* give the root with --tls-ca"):
        files.load("localhost")

    monkeypatch.setenv("SSL_CERT_FILE", str(pki.ca))
    assert files.load("localhost").ca == pki.root.pem

    monkeypatch.delenv("SSL_CERT_FILE")
    pki.certificate.write_text(pki.certificate.read_text() + pki.root.pem)
    assert files.load("localhost").ca == pki.root.pem


def test_a_self_signed_certificate_is_its_own_ca(authority, pki):
    issued = Issued("localhost")
    pki.certificate.write_text(issued.pem + issued.key_pem())
    certificates = Certificates(authority, SiteFiles(pki.certificate, pki.certificate, None), "localhost")

    with serving(certificates) as port:
        assert accepts(f"localhost:{port}", certificates.served.ca)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda pki: pki.issue("head.example"), "not for localhost. Give --advertise .*: head.example"),
        (lambda pki: pki.issue(days=-1), "certificate has expired"),
        (lambda pki: pki.issue(key=ec.generate_private_key(ec.SECP521R1())), "cannot use the kind of key"),
        (lambda pki: pki.key.write_text(pki.issue().key_pem(b"x")), "needs a passphrase"),
        (lambda pki: pki.key.write_text("\n"), "holds no whole private key"),
        (lambda pki: pki.key.unlink(), "cannot read .*key.pem: No such file"),
        (lambda pki: pki.certificate.write_text(pki.issue().pem), "CN=Site Servers .* is not in .*root.pem"),
        (lambda pki: pki.certificate.write_text(pki.certificate.read_text()[:-99]), "cut short"),
        (lambda pki: pki.ca.write_text(Issued("Site Root", ca=True).pem), "signature failure"),
        (lambda pki: pki.ca.write_text("<html>"), "holds no whole certificate"),
    ],
)
def test_a_certificate_that_clients_would_refuse_is_refused_with_the_cause(pki, files, spoil, message):
    pki.issue()
    spoil(pki)

    with pytest.raises(ValueError, match=message):
        files.load("localhost")

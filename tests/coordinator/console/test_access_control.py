"""Access control of the console. The servers here listen on loopback only."""

import subprocess

import pytest
import requests

from common.config.site import load_site
from common.runtime.errors import CrowdwatchError
from coordinator.console.guard import MAX_BODY_BYTES
from coordinator.console.logins import MAX_FAILED_LOGIN_COUNT
from tests.support.console_site import create_site_directory, start_local_site

CREDENTIALS = "ana", "p@ss #/:%?"
USERS_SETTING = f'users = {{ {CREDENTIALS[0]} = "{CREDENTIALS[1]}" }}'
TLS_SETTINGS = 'certificate = "console.crt"\nkey = "console.key"'


@pytest.fixture(scope="module")
def site():
    with start_local_site() as site:
        yield site


@pytest.fixture
def tls_client(program, tmp_path):
    """A function that sends a request to a console with a login and TLS, trusting its certificate."""
    certificate, key = tmp_path / "console.crt", tmp_path / "console.key"
    options = "req -x509 -nodes -newkey ed25519 -subj /CN=console -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *options.split(), "-out", certificate, "-keyout", key], check=True)
    with start_local_site(settings=f'[console]\n{USERS_SETTING}\ncertificate = "{certificate}"\nkey = "{key}"') as site:
        yield lambda method, path, **options: requests.request(method, site.url + path, verify=certificate, **options)


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "127.0.0.1.other.example"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_cross_site_reads_and_writes_are_forbidden(site, headers):
    assert requests.get(f"{site.url}api/alerts", headers=headers).status_code == 403
    assert requests.post(f"{site.url}api/phase", json={"phase": "theirs"}, headers=headers).status_code == 403
    assert site.get_api_json("status")["phase"] == "usual"


def test_page_is_served_to_localhost_with_a_strict_csp(site):
    response = requests.get(site.url, headers={"host": "localhost:8080", "origin": "http://localhost:8080"})
    assert response.ok
    assert "default-src 'self'" in response.headers["content-security-policy"]
    assert "unsafe" not in response.headers["content-security-policy"]


def test_oversized_request_is_rejected(site):
    assert site.post_api_json("phase", phase="x" * MAX_BODY_BYTES).status_code == 413


def test_operator_name_is_truncated_and_printable_in_the_log(site):
    requests.post(f"{site.url}api/test-alert", headers={"x-operator": "Zo%C3%AB%0A" + "x" * 99})
    assert site.get_api_json("actions")[0]["who"] == "Zoë" + "x" * 37


@pytest.mark.parametrize("partial_settings", ["", USERS_SETTING, TLS_SETTINGS])
def test_non_loopback_address_requires_both_users_and_tls(partial_settings):
    settings = f'[console]\naddress = "192.0.2.1"\n{partial_settings}'
    with (
        create_site_directory(settings=settings) as site_directory,
        pytest.raises(CrowdwatchError, match="needs users, a certificate"),
    ):
        load_site(site_directory / "site.toml")


def test_all_routes_require_login_and_the_log_ignores_the_operator_header(tls_client):
    for path in ("", "web/console/console.js", "api/alerts", "api/events", "metrics", "openapi.json"):
        assert tls_client("GET", path).status_code == 401
    for invalid_credentials in (("ana", "guess"), ("nobody", ""), ("nobody", CREDENTIALS[1])):
        assert tls_client("GET", "api/alerts", auth=invalid_credentials).status_code == 401
    assert tls_client("POST", "api/test-alert", auth=CREDENTIALS, headers={"x-operator": "somebody else"}).ok
    assert [row["who"] for row in tls_client("GET", "api/actions", auth=CREDENTIALS).json()] == ["ana"]


def test_repeated_login_failures_lock_out_the_address(tls_client):
    assert {tls_client("GET", "", auth=("ana", "guess")).status_code for _ in range(MAX_FAILED_LOGIN_COUNT)} == {401}
    assert tls_client("GET", "", auth=CREDENTIALS).status_code == 429

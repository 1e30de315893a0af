import json

import pytest

from bfsubmit.bfabric.credentials import Credentials, load_credentials
from bfsubmit.errors import ConfigError
from bfsubmit.masking import mask

PASSWORD = "00123456701234567012345670123456"
FILE = f"""\
GENERAL:
  default_config: PRODUCTION
PRODUCTION:
  base_url: https://bfabric.invalid/bfabric/
  login: feeder
  password: {PASSWORD}
TEST:
  base_url: https://test.invalid/bfabric
  pat: personal-token
"""
PRODUCTION = Credentials(
    base_url="https://bfabric.invalid/bfabric",
    login="feeder",
    password=PASSWORD,
    environment="PRODUCTION",
)


@pytest.fixture
def save(bfsubmit_home):
    file = bfsubmit_home / ".bfabricpy.yml"
    file.write_text(FILE)
    return lambda text: file.write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    "saved",
    [
        FILE,
        f"\ufeff---\n{FILE}".replace("\n", "\r\n"),
        FILE.encode("utf-16"),
        FILE.replace("\n", "  # it\u2019s\xa0so\n"),
        FILE.replace(PASSWORD, f'" {PASSWORD} "'),
        FILE.replace("  login:", "  application_ids: {a: 1}\n  login:"),
    ],
)
def test_a_file_as_people_save_it_gives_the_default_environment(save, saved):
    save(saved)
    assert load_credentials() == PRODUCTION


@pytest.mark.parametrize("password", ["1e1000000", "1_000_000", "12:30:45", "2027-01-02"])
def test_a_password_stays_as_typed(save, password):
    save(FILE.replace(PASSWORD, password))
    assert load_credentials().password == password


@pytest.mark.usefixtures("save")
def test_the_argument_beats_the_variable_which_beats_the_default(monkeypatch):
    monkeypatch.setenv("BFABRICPY_CONFIG_ENV", "TEST")
    token = load_credentials()
    assert (token.environment, token.login, token.password) == (
        "TEST",
        "__oauth__",
        "personal-token",
    )
    assert load_credentials("PRODUCTION") == PRODUCTION


def test_the_default_can_be_distrusted_where_there_is_a_choice(save):
    with pytest.raises(ConfigError, match=r"\[bfabric\] environment"):
        load_credentials(default=False)
    save(FILE.partition("TEST")[0])
    assert load_credentials(default=False) == PRODUCTION


@pytest.mark.usefixtures("save")
def test_the_override_beats_the_file(monkeypatch):
    auth = {"login": "other", "password": "from-the-override"}
    data = {"client": {"base_url": "https://other.invalid/bfabric", "x": 1}, "auth": auth}
    monkeypatch.setenv("BFABRICPY_CONFIG_OVERRIDE", json.dumps(data))
    assert load_credentials() == Credentials(base_url="https://other.invalid/bfabric", **auth)


@pytest.mark.parametrize(
    "text", [PASSWORD + "x", "[]", '{"client": 1}', '{"client": {}, "auth": null}']
)
def test_a_broken_override_is_not_passed_over(monkeypatch, save, text):
    monkeypatch.setenv("BFABRICPY_CONFIG_OVERRIDE", text)
    with pytest.raises(
        ConfigError, match=r"^BFABRICPY_CONFIG_OVERRIDE (must be JSON|has no base_url)"
    ):
        load_credentials()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no environment with base_url"),
        (FILE.partition("PRODUCTION\n")[2], "has no GENERAL.default_config"),
        (FILE.replace(": PRODUCTION", ": production"), '(did you mean "PRODUCTION"?)'),
        (FILE.replace("login", "user"), "environment PRODUCTION, has no login"),
        (FILE.replace("https://bf", "bf"), "base_url must look like"),
        (FILE.replace("password:", "auth_method: oauth\n  x:"), "is an interactive login"),
        (FILE.replace("  password", "\tpassword"), "line 6: indent with spaces"),
        (FILE.replace(PASSWORD, f"@{PASSWORD}"), "line 6: indent with spaces, and quote"),
        (FILE.replace(PASSWORD, f"{PASSWORD}\u200b"), "invisible character in its password"),
        (FILE.replace(PASSWORD, f"\u201c{PASSWORD}\u201d"), "line 6 has curly quotes"),
        (FILE.replace("config: ", "config:\xa0"), "line 2 has a no-break"),
        (FILE.replace("  login", "\xa0\xa0login"), "line 5 has a no-break"),
        (f"```yaml\n{FILE}```\n", "line 1 is a code fence"),
        (FILE.replace("feeder", "zoë").encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_and_the_password_is_not(save, bfsubmit_home, text, words):
    save(text)
    with pytest.raises(ConfigError) as error:
        load_credentials()
    assert str(error.value).startswith(str(bfsubmit_home / ".bfabricpy.yml"))
    assert words in str(error.value)
    assert PASSWORD not in str(error.value)


def test_there_is_no_default_server():
    with pytest.raises(ConfigError, match="cannot be read"):
        load_credentials()


@pytest.mark.usefixtures("save")
def test_a_program_that_one_server_started_never_talks_to_another(monkeypatch):
    monkeypatch.setenv("BFSUBMIT_SERVER", "https://BFABRIC.invalid:443/bfabric/")
    assert load_credentials() == PRODUCTION
    with pytest.raises(ConfigError, match="is registered at https://BFABRIC"):
        load_credentials("TEST")


@pytest.mark.usefixtures("save")
def test_the_password_is_never_shown():
    assert PASSWORD not in repr(load_credentials())
    assert mask(f"a {PASSWORD} b") == "a *** b"

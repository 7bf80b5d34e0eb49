"""The flags, the variables and --config of `kio serve`."""

import codecs
import subprocess
import sys
from dataclasses import fields

import pytest

import kio_client as kio
from kio_server.cli.serve import serve as command
from kio_server.cli.settings import TABLE, gather
from kio_server.engine.limits import Limits
from tests.support.archives import matrices, write_table


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def gathered(*flags, toml=None, **variables):
        if toml is not None:
            (tmp_path / "kio.toml").write_text(toml)
            flags += ("--config", "kio.toml")
        return gather(command.make_context("serve", list(flags)).params, {"KIO_ROOT": "root", **variables})

    return gathered


SAMPLES = {"OLD=NEW": "/a=/b", "text|json": "json", "debug|info|warning|error": "error"}


@pytest.mark.parametrize("name", sorted(TABLE.keys() - {"root", "insecure"}))
def test_each_setting_comes_from_all_three_sources(settings, name):
    flag, variable = "--" + name.replace("_", "-"), "KIO_" + name.upper()
    text = SAMPLES.get(TABLE[name].type.metavar, "7")
    given = [settings(flag, text), settings(**{variable: text}), settings(toml=f"{flag[2:]} = '{text}'")]
    default, *values = (
        getattr(each.limits if "max_" in name else each, name) for each in [settings(), *given]
    )
    assert values[0] == values[1] == values[2] != default


def test_each_limit_has_a_flag_with_help():
    assert all(TABLE[limit.name].help for limit in fields(Limits))


def test_a_flag_wins_over_a_variable_and_that_over_the_file(settings):
    toml = "version = 1\nport = 1\nworkers = 2\ndrain_seconds = 0.5\ninsecure = true\nalso = ['a', 'b']"
    found = settings("flag", "--port", "5", "--no-insecure", toml=toml, KIO_PORT="3", KIO_WORKERS="4")
    assert (found.root, found.port, found.workers, found.drain_seconds) == ("flag", 5, 4, 0.5)
    assert (found.insecure, found.also) == (False, ("a", "b"))
    found = settings(toml=toml, KIO_ALSO="c:d", KIO_PORT="")
    assert (found.root, found.port, found.insecure, found.also) == ("root", 1, True, ("c", "d"))
    assert settings("--tls-cert", "", KIO_TLS_CERT="client.pem").tls_cert == ""


def test_paths_in_the_file_are_relative_to_it(tmp_path):
    toml = "root = 'data'\nwritable = 'out'\nallow-command = ['sox', 'bin/x']\n[map]\n'/old' = 'data'\n"
    (tmp_path / "kio.toml").write_bytes(codecs.BOM_UTF8 + toml.replace("\n", "\r\n").encode())
    found = gather({}, {"KIO_CONFIG": f"{tmp_path}/kio.toml"})
    assert (found.root, found.map) == (f"{tmp_path}/data", (("/old", f"{tmp_path}/data"),))
    assert (found.writable, found.allow_command) == (("out",), ("sox", f"{tmp_path}/bin/x"))


@pytest.mark.parametrize(
    ("text", "size"),
    [("4096", 4096), ("2GiB", 2 << 30), ("512Mi", 512 << 20), ("1.5k", 1536), ("500 MB", 500_000_000)],
)
def test_sizes(settings, text, size):
    assert settings("--max-entry-bytes", text).limits.max_entry_bytes == size


def test_the_clients_variables_are_known(settings):
    assert settings(KIO_TOKEN="t", KIO_TLS_CA="ca", KIO_KERNELS="numpy") == settings()
    assert settings(KIO_CACHE_DIR="cache", KIO_CACHE_SIZE="1GiB") == settings()
    with pytest.raises(kio.UsageError, match="KIO_NO_SKIPS is no setting"):
        settings(KIO_NO_SKIPS="1")


LINKS = {
    f"{service}_{name}": value
    for service in ("KIO", "KIO_METRICS", "KIO_ENV_2")
    for name, value in {
        "SERVICE_HOST": "127.0.0.1",
        "SERVICE_PORT": "7150",
        "SERVICE_PORT_GRPC": "7150",
        "PORT": "tcp://127.0.0.1:7150",
        "PORT_7150_TCP": "tcp://127.0.0.1:7150",
        "PORT_7150_TCP_ADDR": "127.0.0.1",
        "PORT_7150_TCP_PORT": "7150",
        "PORT_7150_SCTP_PROTO": "sctp",
        "NAME": "/trainer/kio",
        "ENV_KIO_INSECURE": "true",
    }.items()
}


def test_the_variables_of_services_and_links_are_ignored(settings):
    assert settings(**LINKS) == settings()
    assert settings(toml="port = 1", **LINKS).port == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"KIO_TOKENFILE": "x"}, "KIO_TOKENFILE is no setting.*Did you mean KIO_TOKEN_FILE"),
        ({"KIO_TLS_CLIENTCA": "tcp://10.0.0.1:7150"}, "KIO_TLS_CLIENTCA is no setting"),
        ({"KIO_ENV_TOKEN_FILE": "tokens"}, "KIO_ENV_TOKEN_FILE is no setting"),
        ({"KIO_SERVICE_TOKEN_FILE": "tokens"}, "KIO_SERVICE_TOKEN_FILE is no setting"),
        ({"KIO_NAME": "data1"}, "KIO_NAME is no setting"),
        ({"KIO_PORT": "65536"}, "KIO_PORT: '65536' is not a port"),
        ({"KIO_WORKERS": "0"}, "1 or more"),
        ({"KIO_INSECURE": "maybe"}, "true or false"),
        ({"KIO_DRAIN_SECONDS": "nan"}, "number of seconds"),
        ({"KIO_MAX_ENTRY_BYTES": "2 gigs"}, "a size such as"),
        ({"KIO_MAX_ENTRY_BYTES": "9" * 400}, "a size such as"),
        ({"KIO_MAP": "/old"}, "OLD=NEW"),
        ({"KIO_ROOT": ""}, "name the folder to serve"),
        ({"KIO_CONFIG": "gone.toml"}, "gone.toml: no such file"),
        ({"toml": "writeable = ['x']"}, "'writeable' in kio.toml is no setting.*Did you mean writable"),
        ({"toml": "[server]\nport = 1"}, "'server' in kio.toml is no setting"),
        ({"toml": "version = 2"}, "version 2"),
        ({"toml": "version = true"}, "version True"),
        ({"toml": "port = [1]"}, "is not a port"),
        ({"toml": "workers = true"}, "1 or more"),
        ({"toml": "token-file = false"}, "is not a path"),
        ({"toml": "log-level = 'info'\nlog_level = 'info'"}, "set twice"),
        ({"toml": "port 1"}, "not TOML.*line 1"),
    ],
)
def test_mistakes(settings, given, message):
    with pytest.raises(kio.UsageError, match=message):
        settings(**given)


def test_a_server_takes_all_three(serve, tmp_path):
    write_table(tmp_path / "x.ark", matrices(3))
    (tmp_path / "tokens").write_text("sesame")
    (tmp_path / "kio.toml").write_text("token-file = 'tokens'\nmax-request-keys = 1\nport = 1")
    server = serve(tmp_path, "--config", tmp_path / "kio.toml", env={"KIO_MAX_REQUEST_KEYS": "2", **LINKS})
    with pytest.raises(kio.AccessError):
        kio.open(f"{server.url}/x.ark")
    table = kio.open(f"{server.url}/x.ark", options=kio.Options(token="sesame"))
    with pytest.raises(kio.LimitError, match="limit of 2 keys"):
        table.get_many(list(table))


def test_other_commands_load_nothing_that_only_a_server_needs():
    code = "import sys, kio_server.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"kio_server.service", "prometheus_client", "grpc_health.v1", "grpc_reflection.v1alpha"} & {
        *loaded.split()
    }

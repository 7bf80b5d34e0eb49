"""The compose and Kubernetes files are not run. They are validated, and their settings tried on a server."""

import json
import os

import pytest

import kio_client as kio
from tests.support.checkout import ROOT, SAMPLE, program, run

pytestmark = pytest.mark.heavy

DOCKER = ROOT / "docker"


def compose(*names):
    command = [program("docker-compose"), *(f"--file={DOCKER / name}" for name in names)]
    secrets = {"KIO_TOKEN": "secret", "S3_SECRET": "dummysecret"}
    return json.loads(run(*command, "config", "--format", "json", env=os.environ | secrets))["services"]


def resources(*files):
    yaml = pytest.importorskip("yaml")
    return [resource for file in files for resource in yaml.safe_load_all(file.read_text())]


@pytest.fixture
def check_settings(serve, tmp_path):
    """Starts a server with a container's variables, but with a file and ports that this machine has."""

    def check(variables):
        (tmp_path / "tokens").write_text("secret\n")
        here = {"KIO_TOKEN_FILE": str(tmp_path / "tokens"), "KIO_METRICS_PORT": "0"}
        server = serve(SAMPLE, env={name: here.get(name, value) for name, value in variables.items()})
        spec = f"scp:{server.url}/feats.scp"
        assert len(list(kio.read(spec, options=kio.Options(token="secret")))) == 5
        with pytest.raises(kio.AccessError):
            list(kio.read(spec))

    return check


def test_the_dockerfile_passes_hadolint():
    assert run(program("hadolint"), "--failure-threshold", "style", DOCKER / "Dockerfile") == ""


def test_the_compose_file(check_settings):
    services = compose("compose.yaml")
    assert services["trainer"]["command"] == ["kio://data1+data2/"]
    assert services["data1"] == services["data2"]
    assert services["data1"]["volumes"][0]["source"] == str(SAMPLE)
    check_settings(services["data1"]["environment"])


def test_the_compose_file_with_minio():
    services = compose("compose.yaml", "compose.minio.yaml")
    replica, minio = services["data1"]["environment"], services["minio"]["environment"]
    assert services["data1"] == services["data2"] and "KIO_TOKEN_FILE" in replica
    assert replica["AWS_SECRET_ACCESS_KEY"] == minio["MINIO_ROOT_PASSWORD"] == "dummysecret"
    assert "dummysecret" not in json.dumps(services["trainer"])
    assert services["upload"]["volumes"][0]["source"] == str(SAMPLE)


def test_the_kubernetes_manifests(check_settings):
    files = sorted(DOCKER.glob("kubernetes/*.yaml"))
    report = run(program("kubernetes-validate"), "--strict", *files)
    assert report.count(" passed for ") == len(resources(*files))  # an unknown kind gets only a warning

    (deployment,) = (each for each in resources(*files) if each["kind"] == "Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    check_settings({each["name"]: each["value"] for each in container["env"]})

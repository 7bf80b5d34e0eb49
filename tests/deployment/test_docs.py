import re

from kio_server.cli import settings
from kio_server.engine.limits import Limits
from kio_server.service.metrics import REGISTRY
from tests.support.checkout import ROOT

PAGE = (ROOT / "docs/deployment.md").read_text()


def test_the_sample_configuration(tmp_path):
    (config := tmp_path / "kio.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    read = settings.gather({"config": str(config)}, {})
    assert read.token_file == str(tmp_path / "tokens")
    assert read.map == (("/export/a01/s5", "/mnt/recipe"),)
    assert read.limits.max_index_bytes == 2 << 30


def test_every_metric_is_listed():
    served = {family.name + "_total" * (family.type == "counter") for family in REGISTRY.collect()}
    assert set(re.findall(r"`(kio_\w+)`", PAGE)) == served


def test_every_limit_is_listed_with_its_default():
    rows = re.findall(
        r"^\| `--(max-[\w-]+)` \| (.*?) \|", (ROOT / "docs/security.md").read_text(), re.MULTILINE
    )
    flags = {name.replace("-", "_"): default.replace(",", "") for name, default in rows}
    assert flags.keys() == vars(Limits()).keys()
    assert settings.gather({"root": ".", **flags}, {}).limits == Limits()

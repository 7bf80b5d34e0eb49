"""The fault-injection run can fail."""

import pytest
from click.testing import CliRunner

from tests.soak.__main__ import main

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(("flag", "status"), [("--indexes", 0), ("--no-indexes", 1)])
def test_it_counts_wrong_values_only_without_the_indexes(flag, status, caplog):
    caplog.set_level("WARNING", "kio")  # which restores the level that the run sets
    result = CliRunner().invoke(main, ["--only", "changed_behind_the_stamps", "--jobs", "3", flag])
    assert result.exit_code == status, result.output
    assert (" wrong values\n" in result.output) == bool(status)

import json

import pytest

from kio_server.cli.verify import verify


@pytest.fixture
def check(capfdbinary):
    """Runs the command in this process, and gives (type, key) of each problem. `report` has all of it."""

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            verify.main([*arguments, "--json"], standalone_mode=False)
        run.report = json.loads(capfdbinary.readouterr().out)
        problems = run.report["problems"]
        run.text = "\n".join(problem["message"] for problem in problems)
        assert (end.value.code, run.report["ok"]) == (bool(problems), not problems)
        return [(problem["type"], problem["key"]) for problem in problems]

    return run

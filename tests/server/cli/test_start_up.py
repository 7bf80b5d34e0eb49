import os
import subprocess

import pytest

from tests.support.servers import KIO


@pytest.mark.parametrize("threads", [None, "3"])
def test_a_pipe_gets_the_users_own_number_of_blas_threads(threads):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": threads}
    listed = subprocess.check_output(
        [*KIO, "ls", "ark:echo ${OPENBLAS_NUM_THREADS-None} word |", "--kind", "token"],
        env={name: value for name, value in environment.items() if value is not None},
        text=True,
    )
    assert listed.split() == [str(threads)]

import sys

from tests.support.checkout import run

# What these three load for themselves, such as typing_extensions, is their own affair.
NEW_MODULES = """
import sys
import google.protobuf.descriptor_pool, grpc, numpy
before = set(sys.modules)
import kio_client
print(*set(sys.modules) - before)
"""


def test_the_client_loads_no_package_but_numpy_grpc_and_protobuf():
    loaded = {module.partition(".")[0] for module in run(sys.executable, "-c", NEW_MODULES).split()}
    assert loaded - sys.stdlib_module_names - {"google", "grpc", "numpy"} == {"kio_client"}

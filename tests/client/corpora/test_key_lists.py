import pytest

from kio_client.corpora.key_lists import joined_or_known
from kio_client.kernels import Strings

KNOWN = Strings.of([b"a", b"bc", b"d"])


def test_equal_keys_are_the_known_list_itself():
    assert joined_or_known(map(Strings.of, [[b"a"], [], [b"bc", b"d"]]), KNOWN) is KNOWN


@pytest.mark.parametrize(
    "pieces",
    [
        [],
        [[b"a"], [b"bc"]],
        [[b"a"], [b"b", b"cd"]],
        [[b"a"], [b"bx"], [b"d"]],
        [[b"x", b"bc", b"d"]],
        [[b"a", b"bc", b"d"], [b"e"]],
    ],
)
def test_other_keys_are_joined(pieces):
    joined = joined_or_known(map(Strings.of, pieces), KNOWN)
    assert list(joined) == [key for piece in pieces for key in piece]

import signal
import weakref

from kio_client.core import forks
from tests.support.children import exit_status, fork


def test_a_held_lock_is_free_in_a_child():
    lock = forks.ForkSafeLock()

    def child():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        with lock:
            pass

    with lock:
        assert exit_status(fork(child)) == 0


def test_a_reset_runs_only_in_the_child_and_keeps_nothing_alive():
    class Owner:
        resets = 0

    def child():
        assert alive().resets == 1

    owner = Owner()
    alive = weakref.ref(owner)
    forks.reset_in_child(owner, lambda each: setattr(each, "resets", each.resets + 1))
    assert exit_status(fork(child)) == 0 and owner.resets == 0
    del owner
    assert alive() is None

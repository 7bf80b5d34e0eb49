"""Child processes: forking one for a test, and waiting for what others do."""

import ctypes
import os
import time
import traceback

import psutil


def fork(work):
    """Runs `work` in a forked child, whose exit status is 1 if it raises. Returns the pid."""
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def drop_privileges():
    """Makes root obey files' modes like any owner, for the rest of this process."""
    if os.geteuid() == 0:
        version_3_of_this_process, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), bytes(24)
        assert ctypes.CDLL(None).capset(version_3_of_this_process, no_capabilities) == 0


def exit_status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def eventually(condition):
    """The condition's first true value. The deadline only turns a hang into a failure."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.005)
    return value


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

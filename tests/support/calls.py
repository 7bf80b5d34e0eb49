"""Runs a server's code in the test's own process."""

from contextvars import copy_context


def in_a_call(function, *arguments):
    """A server gives each call a context of its own, so that what it sets there reaches no other test."""
    return copy_context().run(function, *arguments)

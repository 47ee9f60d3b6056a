"""The error that a user can act on."""


class FourdiffError(Exception):
    """Says what was wrong, where, and what to do. Commands print it without a traceback."""


class InputError(FourdiffError, ValueError):
    """A setting, a file or an argument cannot be right."""


class Outage(FourdiffError):
    """A service did not answer. Unlike a full disk or a refusal, this may pass by itself, so it is worth a retry."""

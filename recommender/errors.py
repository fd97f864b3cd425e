class WeltError(Exception):
    """A problem that the user can mend. The message names the cause and the next step, and is shown as it is."""


class DamagedError(WeltError):
    """The fault is in something stored, and not in the request."""

"""What B-Fabric can say instead of an answer."""

from bfsubmit.errors import BfsubmitError, Unavailable


class Rejected(BfsubmitError):
    """B-Fabric answered with an error report."""


class Fault(Unavailable):
    """B-Fabric failed at a request. The cause may be passing, or may be in the request."""


class Silence(Unavailable):
    """No answer in time. Trying again at once would only hold up the caller's other work."""

"""What B-Fabric can say instead of an answer."""

from bfsubmit.errors import BfsubmitError, Unavailable


class Rejected(BfsubmitError):
    """B-Fabric answered with an error report."""


class Fault(Unavailable):
    """B-Fabric answered with a SOAP fault. The cause may be passing, or may be in the request."""

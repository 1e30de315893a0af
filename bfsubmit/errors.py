"""The exceptions. There is a subclass only where a caller acts differently."""

import traceback


class BfsubmitError(Exception):
    """The base of all our errors. The text is one line, written for the person who reads it."""


class ConfigError(BfsubmitError):
    """The installation, the configuration or the credentials need an admin."""


class Refusal(BfsubmitError):
    """The work cannot run as asked. Raise it in a hook to fail the work with this message."""


class Unavailable(BfsubmitError):
    """An outside system could not be asked. That says nothing about any job: try again later."""


def missing_extra(extra: str) -> ConfigError:
    return ConfigError(f"This needs more packages: pip install 'bfsubmit[{extra}]'")


def one_line(error: BaseException) -> str:
    """Our own errors speak for themselves; others need their type."""
    text = " ".join(str(error).split())
    return text if isinstance(error, BfsubmitError) else f"{type(error).__name__}: {text}"


def for_the_log(error: BaseException) -> str:
    """One line for what is to be expected, and the traceback of a fault."""
    expected = isinstance(error, BfsubmitError | OSError)
    return one_line(error) if expected else "".join(traceback.format_exception(error))

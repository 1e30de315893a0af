"""Keeps known secrets out of every text that is stored or shown."""

_secrets: set[str] = set()


def conceal(secret: str) -> None:
    """From now on, `mask` replaces this text."""
    if secret:
        _secrets.add(secret)


def mask(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "***")
    return text

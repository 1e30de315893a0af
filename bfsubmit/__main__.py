"""The `bfsubmit` command: a submitter with no subclass, driven by the configuration."""

from bfsubmit import Submitter


def main() -> None:
    Submitter.main()


if __name__ == "__main__":
    main()

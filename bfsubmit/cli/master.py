"""`master -j ID`: what the server starts."""

import argparse
import logging
import os

from bfsubmit.bfabric.client import Client
from bfsubmit.bfabric.credentials import SERVER
from bfsubmit.cli.program import Program, positive_id
from bfsubmit.config import Config
from bfsubmit.errors import BfsubmitError, ConfigError, one_line
from bfsubmit.flow.site import Exit, Site
from bfsubmit.masking import mask
from bfsubmit.submitter import Submitter


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-j", dest="id", metavar="ID", type=positive_id, required=True, help="the external job"
    )


def run(program: Program, args: argparse.Namespace) -> Exit:
    from bfsubmit.admin.master import Master

    program.leave_pipes()
    try:
        exit_ = Master(_site(program.submitter)).run(args.id)
    except BfsubmitError as error:
        exit_ = Exit(2 if isinstance(error, ConfigError) else 1, one_line(error))
    # Nobody reads the server's pipes.
    if exit_.status and not os.isatty(2):
        logging.getLogger("bfsubmit").warning("master -j %d: %s", args.id, mask(exit_.message))
    return exit_


def _site(submitter: Submitter) -> Site:
    """A registered master knows its server, so it can report a configuration that is broken."""
    if not os.environ.get(SERVER):
        return submitter.site()
    try:
        config = submitter.config
    except ConfigError:
        config = Config()
    return Submitter(client=Client.connect(), config=config).site()

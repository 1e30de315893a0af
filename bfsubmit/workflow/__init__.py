"""MOTEUR workflows: a SCUFL graph of GASW processors, run by the supervisor on any executor."""

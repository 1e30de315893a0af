"""Runs jobs exactly once on any executor. Knows nothing of SOAP or workunits."""

"""Hosts that are reached over SSH. paramiko is imported at the first login."""

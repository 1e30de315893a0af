"""Talks to B-Fabric. Knows no scheduler."""

#!/bin/sh
# split.sh TEXT: prints its words, one a line.
tr -cs '[:alpha:]' '\n' <"$1" | tr '[:upper:]' '[:lower:]'

#!/bin/sh
# rank.sh WORDS COUNT RANKING
sort "$1" | uniq -c | sort -k1,1nr -k2 | awk -v n="$2" 'NR <= n { print $2, $1 }' >"$3"

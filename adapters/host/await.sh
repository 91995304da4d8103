#!/bin/sh
# Waits for at most $3 seconds until every process that $1 matches also has $2 in its arguments.
# If some stay, it prints their ids and exits 3.
left=$3
while others=$(processes_matching "$1" "$2" 2>/dev/null) && [ -n "$others" ]; do
  if [ "$left" -le 0 ]; then
    echo "$others"
    exit 3
  fi
  sleep 1
  left=$((left - 1))
done

#!/bin/sh
# What the other scripts in this folder share. A minimal Linux has no `ps`, and other systems have no /proc.

# Prints the ids of the processes whose arguments match the extended regex $1, and do not hold $2.
processes_matching() {
  if [ -r /proc/self/cmdline ]; then
    grep -as '' /proc/[0-9]*/cmdline | tr '\000' ' ' | grep -aE "$1" | grep -av "${2:-^$}" | cut -d/ -f3
  else
    # shellcheck disable=SC2009 # Not every system has pgrep.
    ps -A -ww -o pid= -o args= | grep -E "$1" | grep -v "${2:-^$}" | awk '{ print $1 }'
  fi | sort -u | tr '\n' ' '
}

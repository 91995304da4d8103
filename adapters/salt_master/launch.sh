#!/bin/sh
# Runs the Python program $3 with Salt's own Python, as a user who may change the master's settings in $1.
# $2 names that Python, or is empty.
config_dir=$1 python=$2
PATH="$PATH:/usr/local/bin:/opt/saltstack/salt"

if [ -z "$python" ] && launcher=$(command -v salt-master); then
  launcher=$(readlink -f "$launcher")
  # pip and the distributions name it in the first line. Salt's own packages keep it beside their launchers.
  python=$(sed -n '1s/^#! *\([^ ]*python[^ ]*\).*/\1/p' "$launcher")
  [ -n "$python" ] || python=${launcher%/*}/bin/python3
  [ -x "$python" ] || python=
fi

set -- "${python:-python3}" -B -S -c "$3"
[ -w "$config_dir" ] || [ "$(id -u)" = 0 ] || set -- sudo -n "$@"
exec "$@"

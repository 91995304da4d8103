#!/bin/sh
# Runs on a host, in the folder that tfleet shipped. Applies the catalog and prints the summary of the run's report.
set -eu
# A run goes on when tfleet is killed or the network drops, and the next must not start beside it.
lock="$HOME/.tfleet/puppet-$1.lock"
shift
if command -v flock >/dev/null && (umask 077 && mkdir -p "$HOME/.tfleet" && : >>"$lock") 2>/dev/null; then
  exec 9>>"$lock"
  if ! flock -n 9; then
    echo "Notice: waiting for an earlier Puppet run on this host, which holds $lock" >&2
    flock 9
    # If tfleet has gone meanwhile, this write ends the script, and so a stale catalog is not applied.
    echo "Notice: the earlier run has ended" >&2
  fi
else
  echo "Warning: cannot lock $lock, so nothing keeps a second Puppet run off this host" >&2
fi
for dir in confdir codedir vardir logdir rundir ssldir publicdir; do
  set -- "$@" "--$dir=$PWD/$dir"
done
for dir in "$PWD"/modules/*/lib; do
  [ ! -d "$dir" ] || RUBYLIB="$dir${RUBYLIB:+:$RUBYLIB}"
  [ ! -d "$dir/facter" ] || FACTERLIB="$dir/facter${FACTERLIB:+:$FACTERLIB}"
done
export RUBYLIB="${RUBYLIB:-}" FACTERLIB="${FACTERLIB:-}"
# The facts came with the catalog, so Facter need not run in full again.
puppet apply "$@" --catalog "$PWD/catalog.json" --modulepath "$PWD/modules" --color false \
  --certname tfleet --facts_terminus json --client_datadir "$PWD/data" --lastrunfile "$PWD/summary.yaml" >&2 9>&-
cat summary.yaml

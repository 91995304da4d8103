#!/bin/sh
# Runs on a host, in the folder that tfleet shipped. Applies the catalog and prints the summary of the run's report.
set -eu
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
  --certname tfleet --facts_terminus json --client_datadir "$PWD/data" --lastrunfile "$PWD/summary.yaml" >&2
cat summary.yaml

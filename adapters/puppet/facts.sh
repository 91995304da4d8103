#!/bin/sh
# Runs on a host, in the folder that tfleet shipped. Prints the host's facts as JSON.
set -eu
set --
[ ! -f facter.conf ] || set -- --config facter.conf
for dir in "$PWD"/modules/*/lib; do
  [ ! -d "$dir" ] || RUBYLIB="$dir${RUBYLIB:+:$RUBYLIB}"
  [ ! -d "$dir/facter" ] || FACTERLIB="$dir/facter${FACTERLIB:+:$FACTERLIB}"
done
for dir in "$PWD"/modules/*/facts.d /etc/facter/facts.d /etc/puppetlabs/facter/facts.d /opt/puppetlabs/facter/facts.d; do
  [ ! -d "$dir" ] || set -- "$@" --external-dir "$dir"
done
# Modules' facts expect Puppet to be loaded, as it is in an agent.
mkdir preload
echo "require 'puppet'; Facter.add(:puppetversion) { setcode { Puppet.version } }" >preload/puppet_first.rb
export RUBYLIB="${RUBYLIB:-}" FACTERLIB="$PWD/preload${FACTERLIB:+:$FACTERLIB}"
# Facter exits 1 if any one fact logged an error, though it prints all the others.
facter --json --show-legacy "$@" >facts.json || grep -q '"kernel"' facts.json
cat facts.json

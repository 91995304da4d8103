#!/bin/sh
# Runs on a host, in the folder that tfleet shipped. Prints its agent's settings, and its facts as JSON.
set -eu
puppet config print --section agent confdir codedir vardir logdir rundir ssldir publicdir agent_disabled_lockfile \
  >settings 2>/dev/null &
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
wait
sed 's/^/tfleet-setting: /' settings
# A login other than root has settings of its own, and root's agent counts too.
for lock in "$(sed -n 's/^agent_disabled_lockfile = //p' settings)" \
  /opt/puppetlabs/puppet/cache/state/agent_disabled.lock /var/cache/puppet/state/agent_disabled.lock; do
  [ ! -e "$lock" ] || echo "tfleet-disabled: $(tr -d '\n' <"$lock")"
done
cat facts.json

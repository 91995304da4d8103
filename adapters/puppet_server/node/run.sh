#!/bin/sh
# Runs on a node, in the folder that tfleet shipped: `certificate`, or `agent MODE OPTION...`.
set -eu
[ "$(id -u)" = 0 ] || exec sudo -n env PATH="$PATH" sh run.sh "$@"
command -v puppet >/dev/null || { echo "puppet: not found" >&2 && exit 127; }

if [ "$1" = certificate ]; then
  ruby=/opt/puppetlabs/puppet/bin/ruby
  [ -x "$ruby" ] || ruby=ruby
  exec "$ruby" -EUTF-8 certificate.rb
fi

mode=$2
shift 2
puppet config print --section agent agent_disabled_lockfile lastrunfile >settings
lock=$(sed -n 's/^agent_disabled_lockfile = //p' settings)
if [ -e "$lock" ]; then
  echo "tfleet-disabled: $(tr -d '\n' <"$lock")"
  exit
fi

# Scheduled runs need the declared facts too.
facts=/etc/facter/facts.d/tfleet.json
case $mode in
check) set -- "$@" --noop --no-report && export RUBYOPT="-r$PWD/dry_run.rb" ;;
compile) set -- "$@" --noop --no-report --tags tfleet_nothing ;;
apply) set -- "$@" --no-noop ;;
esac
if [ "$mode" != check ] && [ "$(cat facts.json)" = '{}' ]; then
  rm -f "$facts"
elif [ "$mode" != check ]; then
  mkdir -p "${facts%/*}" && install -m 644 facts.json "$facts"
fi

puppet agent --onetime --no-daemonize --no-splay --no-usecacheonfailure --no-use_cached_catalog --waitforcert 0 \
  --waitforlock 2 --logdest console --color false --lastrunfile "$PWD/summary.yaml" "$@" >&2 || true
[ -e summary.yaml ] || exit 0
cat summary.yaml
# Monitoring reads it there.
[ "$mode" != apply ] || cp summary.yaml "$(sed -n 's/^lastrunfile = //p' settings)"

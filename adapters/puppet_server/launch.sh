#!/bin/sh
# Runs the Ruby program on stdin with Puppet's own Ruby, as a user who may change the server's settings in $1.
ruby=/opt/puppetlabs/puppet/bin/ruby
[ -x "$ruby" ] || ruby=ruby
config_dir=$1
# shellcheck disable=SC2016 # It is Ruby.
set -- "$ruby" --disable-gems -EUTF-8 -e 'eval($stdin.read($stdin.gets.to_i).force_encoding("UTF-8"))'
[ -w "$config_dir" ] || [ "$(id -u)" = 0 ] || set -- sudo -n "$@"
exec "$@"

#!/bin/sh
# What tfleet asks of a minion's host over SSH: `keys`, `forget-master`, `restart` or `revive`.
PATH="$PATH:/usr/local/bin:/usr/sbin:/sbin:/opt/saltstack/salt"

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n env PATH="$PATH" "$@"; fi
}

find_keys() {
  as_root true || exit
  folder=/etc/salt/pki/minion
  if ! as_root test -e "$folder/minion.pub" && command -v salt-call >/dev/null; then
    folder=$(as_root salt-call --local --skip-grains --out=newline_values_only config.get pki_dir) || exit
  fi
}

minion_service() {
  if [ -d /run/systemd/system ]; then as_root systemctl "$1" salt-minion; else as_root service salt-minion "$1"; fi
}

case "$1" in
keys)
  find_keys
  for file in minion.pub minion_master.pub; do
    echo "tfleet: $file"
    if as_root test -e "$folder/$file"; then as_root cat "$folder/$file" || exit; fi
    echo
  done
  ;;
forget-master)
  find_keys
  as_root rm -f "$folder/minion_master.pub"
  ;;
restart)
  minion_service restart
  ;;
revive)
  minion_service status >/dev/null || { minion_service restart && echo "tfleet: revived"; }
  ;;
esac

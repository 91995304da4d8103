#!/bin/sh
# Waits until cloud-init is done with this boot. Exits 3 if it failed.
PATH="$PATH:/usr/local/bin:/usr/local/sbin:/usr/sbin"

has_booted() {
  if [ -d /run/systemd/system ]; then
    systemctl is-system-running | grep -Eqx 'running|degraded'
  else
    [ ! -d /run/cloud-init ] && [ ! -d /var/run/cloud-init ]
  fi
}

said=$(cloud-init status 2>/dev/null)
case $said in
*'status: done'* | *'status: disabled'*) exit 0 ;;
# An image may have it installed and never start it, and then `--wait` never returns.
*'status: not '*) if has_booted; then exit 0; fi ;;
esac
cloud-init status --wait >/dev/null
# 2 is "done, with warnings".
case $? in
0 | 2) exit 0 ;;
*) exit 3 ;;
esac

#!/bin/sh
# Reboots this host. BusyBox has no `shutdown`, and BSD's `reboot` stops no service.
PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin"
[ "$(id -u)" = 0 ] || set -- sudo -n
"$@" shutdown -r now 2>/dev/null || "$@" reboot

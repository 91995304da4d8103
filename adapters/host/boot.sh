#!/bin/sh
# Says which boot this is, whether this user may reboot the host, and whether it needs that. It changes nothing.
PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin"
exec 2>/dev/null

# A container has its kernel's id, so the start of its first process counts too. BSD has neither.
boot="$(cat /proc/sys/kernel/random/boot_id)$(sed 's/.*) //' /proc/1/stat | cut -d' ' -f20)"
[ -n "$boot" ] || boot=$(sysctl -n kern.boottime | cksum)

may=no
if [ "$(id -u)" = 0 ] || sudo -n true || sudo -n -l reboot >/dev/null || sudo -n -l shutdown -r now >/dev/null; then
  may=yes
fi

# Each prints `yes` or `no`, or else fails.
by_status() {
  needed=$1
  shift
  "$@" >/dev/null
  case $? in 0) echo no ;; "$needed") echo yes ;; *) return 1 ;; esac
}
by_file() {
  if [ -e /var/run/reboot-required ] || [ -e /run/reboot-required ] || [ -e /run/reboot-needed ]; then
    echo yes
  else
    [ -e /etc/debian_version ] && echo no
  fi
}
# An upgrade takes the modules of the running kernel away.
by_modules() {
  [ -n "$(ls /lib/modules)" ] || return 1
  if [ -d "/lib/modules/$(uname -r)" ]; then echo no; else echo yes; fi
}

needs=$(by_file || by_status 1 needs-restarting -r || by_status 102 zypper needs-rebooting ||
  { [ ! -e /etc/redhat-release ] && by_modules; } || echo unknown)
echo "tfleet-boot:$boot:$may:$needs"

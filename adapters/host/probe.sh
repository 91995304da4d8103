#!/bin/sh
# Says what a step must know before it starts on this host. $1 matches the processes of tfleet's steps.
# It changes nothing.

# What sshd and PAM read at a login, and an open connection never reads again.
login=$({
  id -G "$(id -un)"
  getent passwd "$(id -un)"
  cat /etc/environment /etc/default/locale /etc/security/limits.conf /etc/security/limits.d/* "$HOME/.ssh/environment"
} 2>/dev/null | cksum)
cloud_init=no
if PATH="$PATH:/usr/local/bin:/usr/local/sbin:/usr/sbin" command -v cloud-init >/dev/null; then cloud_init=yes; fi
echo "tfleet-probe:$login:$cloud_init:$(processes_matching "$1" 2>/dev/null)"

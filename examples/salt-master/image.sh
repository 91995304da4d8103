#!/bin/sh
# Gives a lab's machine `install-salt master|minion`, which does what `apt install salt-master` or `salt-minion` would.
cat >/usr/local/bin/install-salt <<'END'
#!/bin/sh
set -e
for program in salt salt-call salt-key salt-run "salt-$1"; do
  sed '1c#!/run/share/bin/python3' "/run/share/bin/$program" >"/usr/local/bin/$program"
  chmod +x "/usr/local/bin/$program"
done
mkdir -p "/etc/salt/$1.d" /etc/init.d
if [ "$1" = master ]; then
  useradd --system salt
  install -d -o salt /var/log/salt /var/cache/salt/master /run/salt/master
  # Small enough for several labs on one computer.
  printf '%s\n' 'user: salt' 'enable_fqdns_grains: false' 'worker_threads: 2' \
    'worker_pools: {default: {worker_count: 2, commands: ["*"]}}' >/etc/salt/master
fi
cat >"/etc/init.d/salt-$1" <<SERVICE
#!/bin/sh
daemon='start-stop-daemon --quiet --pidfile /run/salt-$1.service'
case \$1 in
status) \$daemon --status ;;
stop) pkill --signal KILL --session "\$(ps -o sid= "\$(cat /run/salt-$1.service)" | tr -d ' ')"; rm -f /run/salt-$1.service ;;
start) \$daemon --start --oknodo --background --make-pidfile --startas /usr/local/bin/salt-$1 ;;
restart) "\$0" stop; "\$0" start ;;
esac
SERVICE
chmod +x "/etc/init.d/salt-$1"
END
chmod +x /usr/local/bin/install-salt

#!/bin/sh
echo v2 >/etc/image
install -d -o deploy /var/www
cat >/usr/local/bin/restart-app <<'END'
#!/bin/sh
pkill -f '^python3 -m http.server' && sleep 0.5
setsid python3 -m http.server --directory /var/www 8080 >/dev/null 2>&1 &
END
chmod +x /usr/local/bin/restart-app
/usr/local/bin/restart-app

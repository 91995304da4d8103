#!/bin/sh
# It boots, but its server has no application to serve.
echo broken >/etc/image
install -d -o deploy /var/www
cat >/usr/local/bin/restart-app <<'END'
#!/bin/sh
pkill -f '^python3 -m http.server' && sleep 0.5
setsid python3 -m http.server --directory /var/empty 8080 >/dev/null 2>&1 &
END
chmod +x /usr/local/bin/restart-app
/usr/local/bin/restart-app

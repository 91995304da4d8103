#!/bin/sh
install -d -o deploy /var/www
echo v2 >/var/www/app
python3 -m http.server --directory /var/www 8080 &

#!/bin/sh
# It boots and serves, but the application is missing.
install -d -o deploy /var/www
python3 -m http.server --directory /var/www 8080 &

#!/bin/sh
# What an image with Puppet's agent would have, and `install-puppetserver`, which stands in for your own setup.
echo '198.18.0.9 puppet' >>/etc/hosts
mkdir -p /etc/facter
echo 'facts: {blocklist: [EC2, GCE, az_metadata, cloud]}' >/etc/facter/facter.conf
printf '%s\n' '[main]' 'keylength = 2048' >/etc/puppet/puppet.conf

cat >/usr/local/bin/install-puppetserver <<'END'
#!/bin/sh
set -e
cd /
! pgrep -u puppet java >/dev/null || exit 0
cat >>/etc/puppet/puppet.conf <<SETTINGS
[main]
certname = puppet
[server]
storeconfigs = true
storeconfigs_backend = puppetdb
SETTINGS
printf '%s\n' '[main]' 'server_urls = https://puppet:8081' >/etc/puppet/puppetdb.conf
echo 'master: {facts: {terminus: puppetdb, cache: yaml}}' >/etc/puppet/routes.yaml
cat >/etc/puppet/puppetserver/conf.d/lab.conf <<SETTINGS
product.check-for-updates: false
dropsonde.enabled: false
jruby-puppet.max-active-instances: 1
SETTINGS
puppetserver ca setup

ssl=/var/lib/puppet/ssl
install -o puppetdb -m 600 $ssl/private_keys/puppet.pem /etc/puppetdb/key.pem
install -m 644 $ssl/certs/puppet.pem $ssl/certs/ca.pem /etc/puppetdb
rm /etc/puppetdb/conf.d/*.ini
cat >/etc/puppetdb/conf.d/config.ini <<SETTINGS
[global]
vardir = /var/lib/puppetdb
logging-config = /etc/puppetdb/logback.xml
[puppetdb]
disable-update-checking = true
[database]
subname = //127.0.0.1/postgres
username = postgres
password = unused
[jetty]
ssl-host = 0.0.0.0
ssl-port = 8081
ssl-key = /etc/puppetdb/key.pem
ssl-cert = /etc/puppetdb/puppet.pem
ssl-ca-cert = /etc/puppetdb/ca.pem
SETTINGS

start() { setsid -f runuser -u "$@" </dev/null >"/var/log/$1.out" 2>&1; }
postgres=$(echo /usr/lib/postgresql/*/bin)
runuser -u postgres -- "$postgres/initdb" --no-sync --auth trust --encoding UTF8 /var/lib/postgresql/lab >/dev/null
runuser -u postgres -- "$postgres/pg_ctl" -D /var/lib/postgresql/lab -l /tmp/postgres.log -o '-F -k /tmp' start

# Small and quick to start, for a lab.
java='java -Xmx512m -Xverify:none -XX:TieredStopAtLevel=1 -XX:+UseSerialGC'
install -d -o puppet /run/puppetserver
start puppetdb -- $java -cp /usr/share/puppetdb/puppetdb.jar clojure.main -m puppetlabs.puppetdb.core services \
  --config /etc/puppetdb/conf.d --bootstrap-config /etc/puppetdb/bootstrap.cfg
start puppet -- $java -Djruby.lib=/usr/share/jruby/lib -jar /usr/share/puppetserver/puppetserver.jar \
  --config /etc/puppet/puppetserver/conf.d --bootstrap-config /etc/puppet/puppetserver/services.d
END
chmod +x /usr/local/bin/install-puppetserver

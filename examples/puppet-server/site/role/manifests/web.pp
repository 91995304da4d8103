class role::web {
  file { '/var/www': ensure => directory }
  file { '/var/www/app': content => "${lookup('greeting')} from ${trusted['certname']}\n" }

  exec { 'app':
    command => 'setsid -f python3 -m http.server --directory /var/www 8080 >/dev/null 2>&1',
    unless  => 'pgrep -f "^python3 -m http.server"',
    path    => '/usr/bin',
    require => File['/var/www'],
  }

  @@file { "/etc/haproxy/backends/${trusted['certname']}":
    content => "  server ${trusted['certname']} ${facts['networking']['interfaces']['public']['ip']}:8080\n",
    tag     => 'backend',
  }
}

class role::balancer {
  file { '/etc/haproxy/head.cfg':
    source => 'puppet:///modules/role/head.cfg',
    notify => Exec['haproxy'],
  }

  file { '/usr/local/bin/reload-haproxy':
    source => 'puppet:///modules/role/reload-haproxy',
    mode   => '0755',
  }

  file { '/etc/haproxy/backends':
    ensure  => directory,
    recurse => true,
    purge   => true,
    notify  => Exec['haproxy'],
  }

  File <<| tag == 'backend' |>> ~> Exec['haproxy']

  exec { 'haproxy':
    command     => '/usr/local/bin/reload-haproxy',
    refreshonly => true,
  }
}

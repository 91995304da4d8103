file { '/etc/by-puppet':
  content => "${trusted['certname']}\n",
}

# Each app host tells the gate about itself.
if 'app' in lookup('tfleet_groups') {
  @@file { "/etc/backend-${trusted['certname']}":
    content => "${facts['networking']['hostname']}\n",
  }
}

if $trusted['certname'] == 'gate' {
  File <<| |>>
}

/etc/salt/master.d/fleet.conf:
  file.serialize:
    - makedirs: true
    - dataset:
        interface: {{ pillar['tfleet']['hosts'][grains['id']]['address'] }}

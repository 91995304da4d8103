/etc/salt/minion.d/fleet.conf:
  file.serialize:
    - makedirs: true
    - dataset: {{ dict(pillar['minion'], id=grains['id']) | tojson }}

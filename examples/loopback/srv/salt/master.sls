{{ pillar['root'] }}/minions:
  file.managed:
    - makedirs: true
    - contents: {{ pillar['tfleet']['groups']['minions'] | tojson }}

{% set fleet = pillar['tfleet'] %}
{% set master = fleet['hosts'][fleet['groups']['masters'][0]] %}

{{ pillar['root'] }}/master.conf:
  file.managed:
    - makedirs: true
    - contents: 'master: {{ master['address'] }}'

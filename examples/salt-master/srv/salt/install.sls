{% set part = 'master' if grains['role'] == 'master' else 'minion' %}

package:
  cmd.run:
    - name: /usr/local/bin/install-salt {{ part }}
    - creates: /usr/local/bin/salt-{{ part }}

{% if part == 'minion' %}
/etc/salt/minion.d/fleet.conf:
  file.serialize:
    - dataset:
        id: {{ pillar['tfleet']['self']['name'] }}
        master: {{ pillar['tfleet']['hosts']['master']['address'] }}
        enable_fqdns_grains: false
{% endif %}

service:
  cmd.run:
    - name: /usr/sbin/service salt-{{ part }} start
    - unless: /usr/sbin/service salt-{{ part }} status

/etc/greeting:
  file.managed:
    - contents: {{ (pillar['greeting'] ~ ', a ' ~ grains['role'] ~ ' server') | tojson }}

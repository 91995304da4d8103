/etc/database:
  file.managed:
    - contents_pillar: database:engine

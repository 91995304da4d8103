/etc/by-salt:
  file.managed:
    - contents_pillar: tfleet:self:name

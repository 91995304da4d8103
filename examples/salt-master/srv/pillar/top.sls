base:
  'G@role:db':
    - database

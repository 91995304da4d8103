base:
  '*':
    - greeting
  'N@dbs':
    - database

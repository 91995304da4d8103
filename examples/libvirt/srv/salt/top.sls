base:
  'role:master':
    - match: grain
    - master
  'role:minion':
    - match: grain
    - minion

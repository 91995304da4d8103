base:
  'role:minion':
    - match: grain
    - minion
  'role:master':
    - match: grain
    - master

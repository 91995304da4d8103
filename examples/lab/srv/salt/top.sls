base:
  '*':
    - note

database:
  engine: postgres

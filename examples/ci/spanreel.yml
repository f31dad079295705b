# The default limits suit a shared server. This store lives for one job, and replays a whole suite.
replay:
  replays_per_hour: 100
  drives_per_minute: 600
  deadline_seconds: 60

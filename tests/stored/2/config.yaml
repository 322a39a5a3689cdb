cache_limit_mb: 100
metrics: 127.0.0.1:9100
store:
  url: s3://profiles/fleet
  cards: [card0, card1]
  cgroup: /system.slice
  labels: {cluster: east}
  window_s: 30
  frequency_hz: 49
  trace: false
  max_age_days: 30
  max_size_mb: 500
  compact_minutes: 10

search_dirs:
  - firmware=symbols
  - {kind: runtime, path: symbols}
  - symbols
firmware:
  - {file: dsp.elf, start: 0x80000000, size: 0x40000, link_address: 0x1000}
  - {file: boot.nm, start: 0x1000, end: 0x2000}
debuginfod: [https://debuginfod.example.org]
listen: 127.0.0.1:50052
socket_group: cardprof
max_sessions: 16
give_up_after_s: 120
retention:
  max_age_days: 30
  max_size_mb: 500

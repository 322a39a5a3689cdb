# The cardprof daemon. `systemctl reload cardprof` applies changes; listen needs a restart.

# Members of this group may use the daemon, and so run programs on its cards.
# The user `cardprof` must be a member too.
socket_group: cardprof

# For users on other machines, whom `cardprof user add` admits. The default is no TCP port.
#listen: 0.0.0.0:50052

# Where to look for symbols and source. The user `cardprof` must be able to read them.
# A reload names stored results again, if these improve them.
#search_dirs:
#  - firmware=/srv/card/boot
#  - runtime=/srv/card/sysroot

#debuginfod: https://debuginfod.example.org

# Results are kept in /var/lib/cardprof/results, by default for ever.
#retention:
#  max_age_days: 90
#  max_size_mb: 50000

# Record every card all the time. The cards need `allow_all`.
#store:
#  url: /var/lib/cardprof/store
#  max_age_days: 30

# Where Prometheus can read the daemon's state, or `off`. A change needs a restart.
#metrics: 127.0.0.1:50053

#max_sessions: 128

# How long a session waits for a card that has stopped answering.
#give_up_after_s: 3600

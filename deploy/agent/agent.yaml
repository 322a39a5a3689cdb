# The cardprof agent. `systemctl reload cardprof-agent` applies changes to later sessions;
# listen, credentials and spool need a restart. Lines that are commented out show the defaults.

# Only this card's host gets in, by mutual TLS.
#listen: 0.0.0.0:50051

# What `cardprof card install` puts here, or `cardprof card add` wrote.
credentials: /etc/cardprof/agent-credentials

# Launched programs run as this user, with no capabilities.
run_as: cardprof-run

# Where they start. The default is that user's home.
#directory: /var/lib/cardprof-run

# `record --pid` and `record --all` show every user's code and stacks to whoever may use the host.
#allow_attach: false
#allow_all: false

# Data waits here until the host has it. A session that fills its limit stops.
#spool: /var/lib/cardprof-agent/spool
#spool_limit_mb: 1024

#max_sessions: 8

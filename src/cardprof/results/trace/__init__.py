"""What shims traced: device commands, API calls, builds, tasks, frames and counters."""

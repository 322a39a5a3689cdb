"""What the host and the runner of a sweep both know. `trials.proto` is their contract."""

RUNNER = "cardprof.agent.trials.main"  # Its argument is a job's file.
TRIAL_VARIABLE = "CARDPROF_TRIAL"  # The process that has it runs the trial of this number.
CAPTURE_RANGE = "trial"  # Around the launches that are profiled.

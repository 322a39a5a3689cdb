"""The runner's entry. Its argument is a job's file, and its reports go to standard output."""

import os
import resource
import signal
import sys
from pathlib import Path

from cardprof.agent.trials import compiling, profiling
from cardprof.agent.trials.signatures import Mismatched
from cardprof.agent.trials.timing import Timing
from cardprof.agent.trials.worker import die_with_parent
from cardprof.common.errors import CardprofError, described
from cardprof.common.trials import TRIAL_VARIABLE, reports
from cardprof.proto.trials_pb2 import Job, Report


def main() -> None:
    die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Trials crash as a matter of course.
    path = Path(sys.argv[1]).absolute()
    os.chdir(path.parent)
    job = Job.FromString(path.read_bytes())
    output = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Runtimes and kernels print there.

    def report(message: Report) -> None:
        line = reports.as_line(message)
        while line:
            line = line[os.write(output, line) :]

    try:
        if job.task == Job.TIME:
            Timing(job, report).run()
        elif job.task == Job.COMPILE:
            for compiled in compiling.compile_all(job):
                report(Report(compiled=compiled))
        elif number := os.environ.get(TRIAL_VARIABLE):
            profiling.profile_one(job, int(number))
        else:
            profiling.profile_all(job, str(path), report)
    except Mismatched as error:
        report(Report(mismatch=error.mismatch))
    except (CardprofError, OSError) as error:
        report(Report(error=described(error)))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()

"""The work behind the commands: load, judge the seeds, search, measure, write. One job a file."""

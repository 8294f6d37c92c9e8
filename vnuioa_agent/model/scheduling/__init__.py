"""What a guest would get on a host, as the scheduler works it out from the report."""

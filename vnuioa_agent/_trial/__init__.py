"""Planning a trial and judging it, from the sums that its hosts send. This runs on a controller."""

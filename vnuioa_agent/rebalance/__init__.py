"""Planning migrations between hosts, for the guests that their own host cannot help."""

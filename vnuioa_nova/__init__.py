"""The filter, the weigher and the extra-spec validators that Nova loads."""

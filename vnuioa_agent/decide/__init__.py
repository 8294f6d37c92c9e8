"""Deciding, with no effects: from the account, the records and the options to changes of records.

`tracker` turns samples into the `account`. `step.decide` then asks in turn `rollback`, `shortfall`,
`moves` and `leases`. `boots`, `harm` and `outcomes` decide between cycles.
"""

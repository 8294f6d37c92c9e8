"""Telling the cloud: the report in placement, and notifications on the message bus."""

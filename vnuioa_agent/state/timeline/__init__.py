"""The timeline: each guest's and node's recent past, in an SQLite file apart from the journal."""

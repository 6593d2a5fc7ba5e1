"""How `evalstats` reads, summarises and ranks a table of results."""

"""`executor=ray`. Runs are scheduled and recorded here as ever, and their attempts are made on Ray nodes."""

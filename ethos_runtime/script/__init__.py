"""run_code: the bridge between a script and the dispatcher."""

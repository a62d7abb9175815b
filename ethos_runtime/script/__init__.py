"""run_code: the bridge between a script and the dispatcher."""

RUN_CODE = "run_code"

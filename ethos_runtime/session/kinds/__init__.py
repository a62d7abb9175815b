"""What a turn can do. Each kind is one async function of the `RunningTurn`, made of the steps in `steps.py`."""

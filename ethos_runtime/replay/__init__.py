"""Runs recorded turns again, to learn what a new prompt, model or guard would have done with real traffic.

reader      finds in the store all that one turn needs, which is a `Recording`
player      runs that as a turn of its own, on a store in memory, through the real loop, dispatcher and guards
stand_ins   gives that turn tools which do nothing, and `answers` gives their calls the recorded results
own_checks  makes the checks that our real tools would make as they ran
scripts     runs its scripts as dry runs, and `cues` stands in for the model and for people who steered
history     shows the guards what the session had done and seen before the turn
calls       reads each side's calls from its events, and `differences` compares the two
saved       keeps a recording in a file, as a test
"""

from .case import Call, Case, Run

__all__ = ["Call", "Case", "Run"]

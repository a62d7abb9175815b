"""The life of one turn, whatever its kind: its place in line, its hold on the session, its inbox and its end."""

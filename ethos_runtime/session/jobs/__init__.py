"""Jobs: messages and scripts that a session is given later, or again and again."""

"""How files change. Tools, scripts, resumes and undo all describe their work as `Change` values, for one commit."""

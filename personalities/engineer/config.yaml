name: Engineer
description: Reads, changes and tests code.
tell_date: true
script_only:
  - read_files
  - tree
  - diff
  - file_stat
  - multi_edit
  - apply_patch
  - replace
  - move
  - copy
  - mkdir
  - remove
  - ask_model
  - memory_read
  - memory_write
  - todo_add
  - todo_list
  - todo_clear

name: Engineer
description: Reads, changes and tests code.
